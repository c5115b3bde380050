#include "text/jinja/evaluator.h"

#include <span>

#include "text/jinja/builtins.h"

namespace proa::jinja {

using Kind = Expression::Kind;

void Scope::set(std::string_view name, Value value) {
  spend(variables_.size() / 16);
  for (auto& variable : variables_) {
    if (variable.first == name) {
      variable.second = std::move(value);
      return;
    }
  }
  variables_.emplace_back(name, std::move(value));
}

Value Scope::get(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->outer_.get()) {
    if (scope->variables_.size() >= 32) spend(scope->variables_.size() / 32);
    for (const auto& variable : scope->variables_) {
      if (variable.first == name) return variable.second;
    }
  }
  if (auto global = find_global(name)) return *global;
  return Value::undefined(name);
}

Evaluator::Step::Step(Evaluator& evaluator, int line) : evaluator_(evaluator) {
  evaluator_.line_ = line;
  spend(1);
  if (++evaluator_.depth_ > kMaxRecursion) {
    throw Fault("the template recurses deeper than the limit of {} levels", kMaxRecursion);
  }
}

Value Evaluator::evaluate(const Expression& expression, const Scope& scope) {
  const Step step(*this, expression.line);
  const auto operand = [&](size_t at) { return evaluate(expression.operands[at], scope); };
  switch (expression.kind) {
    case Kind::variable: return scope.get(expression.name());
    case Kind::list: return evaluate_all(expression, scope);
    case Kind::tuple: return {evaluate_all(expression, scope), Type::tuple};
    case Kind::dict: return make_dict(expression, scope);
    case Kind::attribute: return get_attribute(operand(0), expression.value);
    case Kind::item: return apply_binary(get_item, expression, scope);
    case Kind::binary: return apply_binary(expression.apply, expression, scope);
    case Kind::chain: return holds(expression, scope);
    case Kind::call: return call(expression, scope);
    case Kind::filter:
    case Kind::test: return apply_builtin(expression, operand(0), scope);
    case Kind::negation: return negate(operand(0));
    case Kind::logical_not: return !operand(0).truth();
    case Kind::logical_and:
    case Kind::logical_or: {
      Value first = operand(0);
      return first.truth() == (expression.kind == Kind::logical_or) ? first : operand(1);
    }
    case Kind::conditional:
      if (operand(1).truth()) return operand(0);
      return expression.operands.size() > 2 ? operand(2) : Value::undefined("else");
    case Kind::slice: {
      const Items parts = evaluate_all(expression, scope);
      return slice(parts[0], parts[1], parts[2], parts[3]);
    }
    default: return expression.value;  // A constant: the other kinds are read by their parents.
  }
}

Items Evaluator::evaluate_all(const Expression& parent, const Scope& scope) {
  Items values;
  values.reserve(parent.operands.size());
  for (const Expression& operand : parent.operands) values.push_back(evaluate(operand, scope));
  return values;
}

Value Evaluator::make_dict(const Expression& dict, const Scope& scope) {
  const Items parts = evaluate_all(dict, scope);
  Entries entries;
  for (size_t at = 0; at < parts.size(); at += 2) set_entry(entries, parts[at], parts[at + 1]);
  return entries;
}

Value Evaluator::apply_binary(Operator apply, const Expression& expression, const Scope& scope) {
  const Value left = evaluate(expression.operands[0], scope);
  const Value right = evaluate(expression.operands[1], scope);
  line_ = expression.line;
  return apply(left, right);
}

bool Evaluator::holds(const Expression& chain, const Scope& scope) {
  Value left = evaluate(chain.operands[0], scope);
  for (const Expression& link : std::span(chain.operands).subspan(1)) {
    Value right = evaluate(link.operands[0], scope);
    if (!link.apply(left, right).truth()) return false;
    left = std::move(right);
  }
  return true;
}

Arguments Evaluator::arguments_of(const Expression& call, const Scope& scope) {
  Arguments arguments;
  for (const Expression& argument : std::span(call.operands).subspan(1)) {
    if (argument.kind != Kind::keyword && argument.kind != Kind::spread) {
      arguments.positional.push_back(evaluate(argument, scope));
      continue;
    }
    const Value value = evaluate(argument.operands[0], scope);
    if (argument.name() == "*") {
      for (const Value& item : value.iterate()) arguments.positional.push_back(item);
    } else if (argument.name() == "**") {
      for (const auto& [name, item] : value.entries()) set_entry(arguments.named, name, item);
    } else {
      set_entry(arguments.named, argument.value, value);
    }
  }
  line_ = call.line;
  return arguments;
}

Value Evaluator::apply_builtin(const Expression& use, const Value& subject, const Scope& scope) {
  const Arguments arguments = arguments_of(use, scope);
  if (use.kind == Kind::test) return apply_test(use.name(), subject, arguments);
  return apply_filter(use.name(), subject, arguments);
}

Value Evaluator::filter_body(const Expression& filters, const Value& body, const Scope& scope) {
  if (filters.kind == Kind::body) return body;
  return apply_builtin(filters, filter_body(filters.operands[0], body, scope), scope);
}

Value Evaluator::call(const Expression& call, const Scope& scope, const Value* caller) {
  const Expression& callee = call.operands[0];
  Value function;
  if (callee.kind == Kind::attribute) {
    const Value self = evaluate(callee.operands[0], scope);
    // Most calls are of methods, which need not be made into values first.
    if (const Builtin method = find_method(self, callee.name())) {
      return method(self, arguments_of(call, scope));
    }
    function = get_attribute(self, callee.value);
  } else {
    function = evaluate(callee, scope);
  }
  Arguments arguments = arguments_of(call, scope);
  if (caller != nullptr) arguments.named.emplace_back("caller", *caller);
  return function.object().call(arguments);
}

}  // namespace proa::jinja
