// Finds the number that a text gives as its answer.
#pragma once

#include <optional>
#include <string_view>

namespace proa {

// The number in the last \boxed{} or on the last line "#### N", and without either the text's last
// number. Commas group thousands, and a fraction is its value.
std::optional<long double> final_number(std::string_view text);

// The same for a reference. Throws InputError if it has none, or one that could be read in two
// ways, such as 3,5.
long double reference_number(std::string_view reference);

// Whole numbers must be equal. Others may differ by rounding, as in a spreadsheet's 0.1 + 0.2.
bool is_same_number(long double a, long double b);

}  // namespace proa
