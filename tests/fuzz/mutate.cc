#include "fuzz/mutate.h"

#include <limits>
#include <string>
#include <vector>

#include "google/protobuf/descriptor.h"
#include "graph/op_def.h"
#include "pullback/graph.h"

namespace pullback {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

struct Place {
  Message* message;
  const FieldDescriptor* field;
  int index;  // In a repeated field, and otherwise −1.
};

void ListPlaces(Message& message, std::vector<Place>& places) {
  const Reflection& reflection = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const bool repeated = field->is_repeated();
    for (int index = repeated ? 0 : -1;
         index < (repeated ? reflection.FieldSize(message, field) : 0); ++index) {
      places.push_back({&message, field, index});
      if (field->cpp_type() != FieldDescriptor::CPPTYPE_MESSAGE) continue;
      ListPlaces(repeated ? *reflection.MutableRepeatedMessage(&message, field, index)
                          : *reflection.MutableMessage(&message, field),
                 places);
    }
  }
}

template <typename T>
T Pick(const std::vector<T>& choices, std::mt19937& random) {
  return choices[random() % choices.size()];
}

bool IsNameOrMessage(const FieldDescriptor& field) {
  return field.cpp_type() == FieldDescriptor::CPPTYPE_MESSAGE || field.name() == "name" ||
         field.name() == "output" || field.name() == "input";
}

int64_t AnyInteger(std::mt19937& random) {
  if (random() % 3 != 0) return static_cast<int64_t>(random() % 12) - 3;
  return Pick<int64_t>({100, 4097, INT32_MAX, INT32_MIN, int64_t{1} << 32, int64_t{1} << 43,
                        int64_t{1} << 62, INT64_MAX, INT64_MIN},
                       random);
}

std::string AnyText(const Place& place, const std::vector<Place>& places, std::mt19937& random) {
  const std::string name(place.field->name());
  if (name == "op" || name == "op_type") return Pick(StandardOps()->All(), random)->name;
  if (name == "raw_data") {
    return {reinterpret_cast<const char*>(std::array{AnyInteger(random)}.data()), sizeof(int64_t)};
  }
  if (name == "dim" || name == "shape") {
    std::string text;
    for (auto count = name == "dim" ? 1 : random() % 5; count > 0; --count) {
      text += (text.empty() ? "" : ",") + (random() % 8 == 0
                                               ? Pick<std::string>({"n", "n-4", "n*n"}, random)
                                               : std::to_string(AnyInteger(random)));
    }
    return text;
  }
  const auto [message, field, index] = Pick(places, random);
  if (field->cpp_type() != FieldDescriptor::CPPTYPE_STRING) {
    return std::to_string(AnyInteger(random));
  }
  return index < 0 ? message->GetReflection()->GetString(*message, field)
                   : message->GetReflection()->GetRepeatedString(*message, field, index);
}

}  // namespace

void Mutate(Message& message, std::mt19937& random) {
  std::vector<Place> places;
  ListPlaces(message, places);
  if (places.empty()) return;
  // Most places are names, and changing one only breaks a reference.
  Place place = Pick(places, random);
  for (int tries = 0; tries < 3 && IsNameOrMessage(*place.field); ++tries) {
    place = Pick(places, random);
  }
  Message* owner = place.message;
  const FieldDescriptor* field = place.field;
  const Reflection* reflection = owner->GetReflection();
  const auto change = [&](auto set, auto set_repeated, auto add, auto value) {
    if (place.index < 0) return (reflection->*set)(owner, field, value);
    random() % 4 == 0 ? (reflection->*add)(owner, field, value)
                      : (reflection->*set_repeated)(owner, field, place.index, value);
  };
  const double real = Pick<double>({0, -1, 0.5, 1, 1e30, std::numeric_limits<double>::infinity(),
                                    std::numeric_limits<double>::quiet_NaN()},
                                   random);
  using R = Reflection;
  using SetText = void (R::*)(Message*, const FieldDescriptor*, std::string) const;
  switch (random() % 8 == 0 ? FieldDescriptor::CPPTYPE_MESSAGE : field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return change(&R::SetInt32, &R::SetRepeatedInt32, &R::AddInt32,
                    static_cast<int32_t>(AnyInteger(random)));
    case FieldDescriptor::CPPTYPE_INT64:
      return change(&R::SetInt64, &R::SetRepeatedInt64, &R::AddInt64, AnyInteger(random));
    case FieldDescriptor::CPPTYPE_FLOAT:
      return change(&R::SetFloat, &R::SetRepeatedFloat, &R::AddFloat, static_cast<float>(real));
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return change(&R::SetDouble, &R::SetRepeatedDouble, &R::AddDouble, real);
    case FieldDescriptor::CPPTYPE_BOOL:
      return change(&R::SetBool, &R::SetRepeatedBool, &R::AddBool, random() % 2 == 0);
    case FieldDescriptor::CPPTYPE_ENUM:
      return change(&R::SetEnum, &R::SetRepeatedEnum, &R::AddEnum,
                    field->enum_type()->value(
                        static_cast<int>(random() % field->enum_type()->value_count())));
    case FieldDescriptor::CPPTYPE_STRING:
      return change(static_cast<SetText>(&R::SetString), &R::SetRepeatedString, &R::AddString,
                    AnyText(place, places, random));
    default:
      if (place.index < 0) return reflection->ClearField(owner, field);
      reflection->SwapElements(owner, field, place.index, reflection->FieldSize(*owner, field) - 1);
      reflection->RemoveLast(owner, field);
  }
}

}  // namespace pullback
