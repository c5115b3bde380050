// A pickle is a program for a stack machine. This machine only records the calls that it asks for.
#include "io/weights/pickle.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/error.h"
#include "core/unicode.h"

namespace proa {
namespace {

// The instructions that Python writes in protocols 2 to 4, by pickletools' names.
enum class Opcode : uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  short_binbytes = 'C',
  binbytes = 'B',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  inst = 'i',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  tuple1 = 0x85,
  tuple2,
  tuple3,
  newtrue,
  newfalse,
  long1,
  short_binunicode = 0x8c,
  binunicode8,
  binbytes8,
  empty_set,
  additems,
  frozenset,
  stack_global = 0x93,
  memoize,
  frame,
};

// Each module, with the names in it that only describe a tensor or a container.
constexpr auto kPlainGlobals = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"collections", " OrderedDict "},
    {"builtins", " tuple bytes set "},
    {"__builtin__", " tuple bytes set "},
    {"_codecs", " encode "},
    {"numpy", " ndarray dtype "},
    {"numpy.core.multiarray", " _reconstruct "},
    {"numpy._core.multiarray", " _reconstruct "},
    {"torch._utils",
     " _rebuild_tensor _rebuild_tensor_v2 _rebuild_tensor_v3 _rebuild_parameter "
     "_rebuild_parameter_with_state "},
    {"torch.storage", " UntypedStorage "},
    {"torch",
     " Size BoolStorage ByteStorage CharStorage ShortStorage IntStorage LongStorage HalfStorage "
     "BFloat16Storage FloatStorage DoubleStorage ComplexFloatStorage float8_e4m3fn "
     "float8_e8m0fnu "},
});

bool is_plain_global(std::string_view module, std::string_view name) {
  const auto* found =
      std::ranges::find(kPlainGlobals, module, [](const auto& each) { return each.first; });
  return found != kPlainGlobals.end() && name.size() < found->second.size() &&
         name.find(' ') == std::string_view::npos &&
         found->second.find(fmt::format(" {} ", name)) != std::string_view::npos;
}

class PickleMachine {
 public:
  PickleMachine(std::string_view& bytes, const std::string& path, std::deque<PickleValue>& values)
      : bytes_(bytes), path_(path), values_(values) {}

  const PickleValue* run() {
    while (true) {
      spend(1);
      const auto opcode = static_cast<Opcode>(take(1)[0]);
      if (opcode == Opcode::stop) return &pop();
      execute(opcode);
    }
  }

 private:
  using Kind = PickleValue::Kind;

  void execute(Opcode opcode) {
    using enum Opcode;
    switch (opcode) {
      case proto: return void(take(1));
      case frame: return void(take(8));
      case mark: return marks_.push_back(stack_.size());
      case none: return push({});
      case binfloat: return push({.text = take(8)});
      case newfalse: return push({Kind::integer, 0});
      case newtrue: return push({Kind::integer, 1});
      case binint1: return push({Kind::integer, take_count(1)});
      case binint2: return push({Kind::integer, take_count(2)});
      case binint: return push_signed(take(4));
      case long1: return push_signed(take(take_count(1)));
      case short_binbytes:
      case short_binstring:
      case short_binunicode: return push_text(1);
      case binbytes:
      case binstring:
      case binunicode: return push_text(4);
      case binbytes8:
      case binunicode8: return push_text(8);
      case empty_tuple:
      case empty_list:
      case empty_set: return push({Kind::sequence});
      case empty_dict: return push({Kind::dict});
      case tuple1: return push({.kind = Kind::sequence, .items = pop_items(1)});
      case tuple2: return push({.kind = Kind::sequence, .items = pop_items(2)});
      case tuple3: return push({.kind = Kind::sequence, .items = pop_items(3)});
      case tuple:
      case frozenset: return push({.kind = Kind::sequence, .items = pop_to_mark()});
      case append: return extend(Kind::sequence, pop_items(1));
      case appends:
      case additems: return extend(Kind::sequence, pop_to_mark());
      case setitem: return extend(Kind::dict, pop_items(2));
      case setitems: return extend(Kind::dict, pop_to_mark());
      case binput: return remember(take_count(1));
      case long_binput: return remember(take_count(4));
      case memoize: return remember(memo_.size());
      case binget: return recall(take_count(1));
      case long_binget: return recall(take_count(4));
      case binpersid: return push({.kind = Kind::persistent, .items = pop_items(1)});
      case reduce: return record_call();
      case build: {
        const PickleValue& state = pop();
        top().state = &state;
        return;
      }
      case stack_global: {
        const auto names = pop_items(2);
        return push_global(names[0]->text, names[1]->text);
      }
      case global:
      case inst: {
        const std::string_view module = take_line();
        push_global(module, take_line());
        if (opcode == global) return;
        break;
      }
      default: break;
    }
    fail(fmt::format("it has the instruction {:#04x}, which no file of tensors needs",
                     static_cast<int>(opcode)));
  }

  [[noreturn]] void fail(std::string_view cause) const {
    throw InputError("{}: not a pickle of tensors: {}; download or save the file again", path_,
                     cause);
  }

  void spend(int64_t instructions) {
    spent_ += instructions;
    if (spent_ > kMaxPickleInstructions) {
      throw InputError("{}: the pickle has more than the limit of {} instructions", path_,
                       kMaxPickleInstructions);
    }
  }

  std::string_view take(uint64_t count) {
    if (count > bytes_.size()) fail("it is cut short");
    const std::string_view taken = bytes_.substr(0, count);
    bytes_.remove_prefix(count);
    return taken;
  }

  int64_t take_count(int width) {
    int64_t count = 0;
    std::memcpy(&count, take(width).data(), width);
    return count;
  }

  std::string_view take_line() {
    const std::string_view line = take(bytes_.find('\n'));
    take(1);
    return line;
  }

  void push(PickleValue value) { stack_.push_back(&values_.emplace_back(std::move(value))); }

  void push_text(int width) { push({.kind = Kind::text, .text = take(take_count(width))}); }

  void push_signed(std::string_view digits) {
    if (digits.size() > sizeof(int64_t)) return push({.kind = Kind::text, .text = digits});
    int64_t number = !digits.empty() && (digits.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&number, digits.data(), digits.size());
    push({Kind::integer, number});
  }

  void push_global(std::string_view module, std::string_view name) {
    if (is_plain_global(module, name)) return push({.kind = Kind::global, .text = name});
    throw InputError(
        "{}: the pickle names {:?}, which is no tensor or plain container, and Proa runs no code "
        "from a file; if you trust it, load it in Python and save only the weights",
        path_, repair_utf8(fmt::format("{}.{}", module.substr(0, 200), name.substr(0, 200))));
  }

  // The objects above the last mark.
  size_t depth() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  PickleValue& top() {
    if (depth() == 0) fail("an instruction lacks its operand");
    return *stack_.back();
  }

  PickleValue& pop() {
    PickleValue& value = top();
    stack_.pop_back();
    return value;
  }

  std::vector<const PickleValue*> pop_items(size_t count) {
    if (count > depth()) fail("an instruction lacks its operands");
    std::vector<const PickleValue*> items(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<const PickleValue*> pop_to_mark() {
    if (marks_.empty()) fail("an instruction lacks its mark");
    std::vector<const PickleValue*> items = pop_items(depth());
    marks_.pop_back();
    return items;
  }

  void extend(Kind kind, const std::vector<const PickleValue*>& items) {
    if (top().kind != kind || (kind == Kind::dict && items.size() % 2 != 0))
      fail("items do not fit their container");
    top().items.insert(top().items.end(), items.begin(), items.end());
  }

  // Python numbers the memo's entries in turn, from 0 or 1.
  void remember(size_t index) {
    if (index > memo_.size() + 1) fail("its memo is out of order");
    if (index >= memo_.size()) memo_.resize(index + 1);
    memo_[index] = &top();
  }

  void recall(size_t index) {
    if (index >= memo_.size() || memo_[index] == nullptr) fail("its memo lacks an entry");
    stack_.push_back(memo_[index]);
  }

  void record_call() {
    const PickleValue& arguments = pop();
    const PickleValue& callee = pop();
    if (callee.kind != Kind::global || arguments.kind != Kind::sequence)
      fail("it calls something that is no function");
    if (callee.text != "OrderedDict")
      return push({.kind = Kind::call, .text = callee.text, .items = {&arguments}});
    push({Kind::dict});
    if (arguments.items.empty()) return;
    // Python 2 passes a list of pairs.
    for (const PickleValue* pair : arguments.items[0]->items) {
      spend(1);
      if (pair->items.size() != 2) fail("items do not fit their container");
      extend(Kind::dict, pair->items);
    }
  }

  std::string_view& bytes_;
  const std::string& path_;
  std::deque<PickleValue>& values_;
  std::vector<PickleValue*> stack_;
  std::vector<PickleValue*> memo_;
  std::vector<size_t> marks_;
  int64_t spent_ = 0;
};

}  // namespace

Pickle::Pickle(std::string_view& bytes, const std::string& path)
    : root_(PickleMachine(bytes, path, values_).run()) {}

}  // namespace proa
