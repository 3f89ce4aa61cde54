# Lines of "workload column figure [ms to the first step]" as a Markdown table.
function add(row, column, figure) {
  if (!(row in seen_rows)) { seen_rows[row]; rows[++row_count] = row }
  if (!(column in seen_columns)) { seen_columns[column]; columns[++column_count] = column }
  # Both peers report an error, and the larger counts.
  if (!((row, column) in cells) || figure + 0 > cells[row, column]) cells[row, column] = figure + 0
}

$2 == "error" { add($1, "Gradients' error", $3); next }
{ add($1, $2 ", µs", $3) }
$2 == "step" { add($1, "First step, ms", $4) }

END {
  printf "| Workload |"
  for (j = 1; j <= column_count; ++j) printf " %s |", columns[j]
  printf "\n|---|"
  for (j = 1; j <= column_count; ++j) printf "---|"
  for (i = 1; i <= row_count; ++i) {
    printf "\n| `%s` |", rows[i]
    for (j = 1; j <= column_count; ++j) {
      if (!((rows[i], columns[j]) in cells)) { printf " |"; continue }
      figure = cells[rows[i], columns[j]]
      printf(figure >= 100 ? " %.0f |" : " %.3g |", figure)
    }
  }
  print ""
}
