// A folder of model files as one input, and what must hold of a model that opens from it.
#pragma once

#include <string>
#include <string_view>

namespace tierline {

// Inputs are these, one after another. A `huge` file goes on for terabytes after its bytes, so that
// its header can claim any size.
std::string FuzzedFile(std::string_view name, std::string_view bytes, bool huge);

// Opens the first file, or else their folder, and plans for it.
void OpenAndPlan(std::string_view input, bool as_folder);

}  // namespace tierline
