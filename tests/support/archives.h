// NumPy files that the library cannot write.
#pragma once

#include <zip.h>

#include "support/testing.h"

namespace pullback {

// A .npy file of one element, whose bytes are all 0.
inline std::string NpyOf(const std::string& descr, size_t bytes) {
  const std::string header = "{'descr': '" + descr + "', 'fortran_order': False, 'shape': (1,), }";
  return std::string("\x93NUMPY\x01") + '\0' + static_cast<char>(header.size()) + '\0' + header +
         std::string(bytes, '\0');
}

inline void WriteZip(const std::filesystem::path& path,
                     const std::map<std::string, std::string>& members) {
  zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  for (const auto& [name, bytes] : members) {
    zip_file_add(archive, name.c_str(), zip_source_buffer(archive, bytes.data(), bytes.size(), 0),
                 0);
  }
  ASSERT_EQ(zip_close(archive), 0);
}

}  // namespace pullback
