// The framing is TFRecord's. The field numbers are those of TensorBoard's event.proto and
// summary.proto.
#include "train/event_log.h"

#include <bit>
#include <chrono>

#include "base/error.h"
#include "google/protobuf/unknown_field_set.h"

namespace pullback::internal {
namespace {

using Fields = google::protobuf::UnknownFieldSet;

constexpr int kWallTime = 1;
constexpr int kStep = 2;
constexpr int kFileVersion = 3;
constexpr int kSummary = 5;
constexpr int kSessionLog = 7;
constexpr int kSessionStatus = 1;
constexpr int kStarted = 1;
constexpr int kSummaryValue = 1;
constexpr int kTag = 1;
constexpr int kSimpleValue = 2;

// Not the overload for a temporary, whose name clang and GCC mangle differently.
void AddBytes(Fields& fields, int field, const std::string& bytes) {
  fields.AddLengthDelimited(field, bytes);
}

std::string Encoded(const Fields& fields) {
  std::string bytes;
  Require(fields.SerializeToString(&bytes), "an event is too large");
  return bytes;
}

std::string Event(int64_t step, int field, const std::string& contents) {
  Fields event;
  event.AddFixed64(kWallTime,
                   std::bit_cast<uint64_t>(std::chrono::duration<double>(
                                               std::chrono::system_clock::now().time_since_epoch())
                                               .count()));
  event.AddVarint(kStep, step);
  AddBytes(event, field, contents);
  return Encoded(event);
}

std::string LittleEndian(auto number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

// A masked CRC-32C, which zlib does not have.
std::string WithChecksum(const std::string& bytes) {
  uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82F63B78;
  }
  return bytes + LittleEndian(std::rotr(~crc, 15) + 0xA282EAD8);
}

}  // namespace

// Files are read in the order of their names.
EventLog::EventLog(const std::filesystem::path& folder, int64_t first_step)
    : path_(folder / Text("events.out.tfevents.",
                          std::chrono::duration_cast<std::chrono::microseconds>(
                              std::chrono::system_clock::now().time_since_epoch())
                              .count(),
                          ".pullback")) {
  std::error_code reported_by_flush;
  std::filesystem::create_directories(folder, reported_by_flush);
  file_.open(path_, std::ios::binary | std::ios::app);
  WriteRecord(Event(0, kFileVersion, "brain.Event:2"));
  Fields session;
  session.AddVarint(kSessionStatus, kStarted);
  WriteRecord(Event(first_step, kSessionLog, Encoded(session)));
  Flush();
}

void EventLog::Add(int64_t step, const std::string& prefix, const Scores& scores) {
  Fields summary;
  for (const auto& [name, score] : scores) {
    Fields value;
    AddBytes(value, kTag, prefix + name);
    value.AddFixed32(kSimpleValue, std::bit_cast<uint32_t>(static_cast<float>(score)));
    AddBytes(summary, kSummaryValue, Encoded(value));
  }
  WriteRecord(Event(step, kSummary, Encoded(summary)));
}

void EventLog::Flush() { Require(file_.flush().good(), path_.string(), ": cannot write"); }

void EventLog::WriteRecord(const std::string& event) {
  file_ << WithChecksum(LittleEndian(uint64_t{event.size()})) << WithChecksum(event);
}

}  // namespace pullback::internal
