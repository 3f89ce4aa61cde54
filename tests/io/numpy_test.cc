#include "support/testing.h"

namespace pullback {
namespace {

using namespace std::string_literals;

class NumpyFiles : public testing::Test {
 protected:
  absl::StatusOr<Tensor> LoadWith(const std::string& header, const std::string& data) const {
    return LoadNpy(folder.Write(
        "a.npy", "\x93NUMPY\x01\x00"s + static_cast<char>(header.size()) + '\0' + header + data));
  }

  TempFolder folder;
};

TEST_F(NumpyFiles, WritesTheBytesThatNumpyWrites) {
  Ok(SaveNpy(Tensor::Vector<int32_t>({1, 258}), folder / "a.npy"));
  std::string header = "{'descr': '<i4', 'fortran_order': False, 'shape': (2,), }";
  header.resize(117, ' ');
  EXPECT_EQ(ReadWholeFile(folder / "a.npy"),
            "\x93NUMPY\x01\x00\x76\x00"s + header + "\n\x01\0\0\0\x02\x01\0\0"s);
}

TEST_F(NumpyFiles, ReadsFortranOrderAndBigEndian) {
  const Tensor tensor = Ok(LoadWith("{'descr': '>i4', 'fortran_order': True, 'shape': (2, 2), }",
                                    "\0\0\0\1\0\0\0\2\0\0\0\3\0\0\1\0"s));
  EXPECT_EQ(ToString(tensor), "int32[2, 2] [[1, 3], [2, 256]]");
}

TEST_F(NumpyFiles, RefusesWhatItCannotRead) {
  EXPECT_THAT(LoadWith("{'descr': '|O', 'fortran_order': False, 'shape': (1,), }", ""),
              FailsWith("pickled"));
  EXPECT_THAT(LoadWith("{'descr': '<c8', 'fortran_order': False, 'shape': (), }", ""),
              FailsWith("'<c8' is not supported"));
  EXPECT_THAT(LoadWith("{'descr': '<f4', 'fortran_order': False, 'shape': (3,), }", "1234"),
              FailsWith("takes 12 bytes, but the data has 4"));
  EXPECT_THAT(LoadWith("{'descr': '<f4', 'fortran_order': False}", ""), FailsWith("has no shape"));
  EXPECT_THAT(LoadNpy(folder.Write("a.npy", "1, 2, 3, 4, 5, 6")),
              FailsWith("a.npy: not a .npy file"));
  EXPECT_THAT(SaveNpy(Tensor(kBFloat16, {1}), folder / "a.npy"),
              FailsWith("NumPy has no bfloat16"));
}

TEST_F(NumpyFiles, AnArchiveKeepsEveryArrayAndNoticesDamage) {
  NamedTensors arrays = {{"scalar", Tensor::Scalar(2.5)},
                         {"layer/empty", Tensor(kFloat32, {0, 2})}};
  for (const DType dtype : {kFloat32, kInt32, kInt64, kBool, kFloat16, kInt8, kUint8}) {
    arrays.emplace(DTypeName(dtype), RandomTensor({30, 50}, 1, dtype, 0, 100));
  }
  Ok(SaveNpz(arrays, folder / "a.npz"));
  const NamedTensors loaded = Ok(LoadNpz(folder / "a.npz"));
  ASSERT_EQ(loaded.size(), arrays.size());
  for (const auto& [name, tensor] : arrays) {
    EXPECT_TRUE(SameBits({loaded.at(name)}, {tensor})) << name;
  }

  std::string bytes = ReadWholeFile(folder / "a.npz");
  EXPECT_THAT(LoadNpz(folder.Write("cut.npz", bytes.substr(0, bytes.size() / 2))),
              FailsWith("cut short"));
  bytes[1000] ^= 1;
  EXPECT_THAT(LoadNpz(folder.Write("flipped.npz", bytes)), FailsWith("array \"bool\": CRC error"));
}

}  // namespace
}  // namespace pullback
