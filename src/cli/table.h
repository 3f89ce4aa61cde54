// The text tables that the subcommands print.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "pullback/program.h"

namespace pullback::cli {

using Row = std::vector<std::string>;

// To standard output, in aligned columns. The first row is the heading.
void PrintTable(const std::vector<Row>& rows);

// For example "Add x2, Exp".
std::string CountsText(const std::map<std::string, int64_t>& counts);
std::string PrimitivesText(const GroupSummary& group);

// In MB, or below one in kB.
std::string BytesText(int64_t bytes);
std::string MemoryText(const PlanSummary& plan);

}  // namespace pullback::cli
