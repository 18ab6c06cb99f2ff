// The kernels are built once for each instruction set and dtype. This chooses among the builds.
#pragma once

#include <string>
#include <vector>

namespace fastnn::cpu {

// The instruction sets that this machine runs, narrowest first. The last is the default.
std::vector<std::string> supported_isas();
std::string current_isa();
void select_isa(const std::string& name);

}  // namespace fastnn::cpu
