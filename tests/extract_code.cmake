# Writes the C++ blocks of the Markdown file PAGE, one after another, to OUT.
file(READ ${PAGE} rest)
set(code "")
while(rest MATCHES "```cpp\n([^`]*)```(.*)")
  string(APPEND code "${CMAKE_MATCH_1}")
  set(rest "${CMAKE_MATCH_2}")
endwhile()
file(WRITE ${OUT} "${code}")
