#include "saved/batch_size.h"

#include <nlohmann/json.hpp>

#include "core/error.h"

namespace proa {

Json generalized(const Json& one, int64_t one_batch, const Json& other, int64_t other_batch) {
  if (one == other) return one;
  if (one.is_number_integer() && other.is_number_integer()) {
    const int64_t growth = other.get<int64_t>() - one.get<int64_t>();
    const int64_t per_row = growth / (other_batch - one_batch);
    if (growth % (other_batch - one_batch) == 0)
      return {{"per_row", per_row}, {"plus", one.get<int64_t>() - per_row * one_batch}};
  }
  if (!one.is_structured() || one.type() != other.type() || one.size() != other.size())
    throw InputError("its ops depend on the batch size, and not only in proportion");
  Json general = one;
  auto counterpart = other.begin();
  for (Json& part : general) part = generalized(part, one_batch, *counterpart++, other_batch);
  return general;
}

Json at_batch(const Json& general, int64_t batch) {
  if (!general.is_structured()) return general;
  if (general.contains("per_row"))
    return general["per_row"].get<int64_t>() * batch + general.at("plus").get<int64_t>();
  Json resolved = Json(general.type());
  for (const auto& [key, part] : general.items())
    (general.is_array() ? resolved.emplace_back() : resolved[key]) = at_batch(part, batch);
  return resolved;
}

}  // namespace proa
