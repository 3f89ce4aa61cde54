#include "train/position.h"

#include <limits>

#include "graph/state_store.h"
#include "io/json.h"

namespace pullback::internal {
namespace {

// JSON has no NaN or infinity, and writes null for them.
double NumberOf(const Json& json) {
  return json.is_null() ? std::numeric_limits<double>::quiet_NaN() : json.get<double>();
}

Json ToJson(const Provenance& provenance) {
  Json json = {{"weights", provenance.weights},
               {"parameters", provenance.parameters},
               {"settings", provenance.settings},
               {"examples", provenance.examples},
               {"first_losses", provenance.first_losses}};
  if (provenance.validation) json["validation"] = *provenance.validation;
  return json;
}

Provenance ProvenanceOf(const Json& json) {
  const auto checksum = [&](const char* key) { return IntegerOf<uint32_t>(json.at(key)); };
  Provenance provenance = {.weights = checksum("weights"),
                           .parameters = checksum("parameters"),
                           .settings = checksum("settings"),
                           .examples = checksum("examples")};
  if (json.contains("validation")) provenance.validation = checksum("validation");
  for (const Json& loss : json.at("first_losses")) {
    provenance.first_losses.push_back(NumberOf(loss));
  }
  return provenance;
}

}  // namespace

std::string Position::ToText() const {
  Json reports = Json::array();
  for (const TrainReport& report : history) {
    reports.push_back({{"step", report.step}, {"scores", report.scores}});
  }
  Json json = {{"graph", graph_fingerprint}, {"data_order", data_order},
               {"minibatch", minibatch},     {"step", step},
               {"random_step", random_step}, {"loss_sums", loss_sums},
               {"epochs", reports},          {"best_epoch", best_epoch}};
  if (provenance) json["provenance"] = ToJson(*provenance);
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Position Position::FromText(const std::string& text) {
  return OnJson("its position", [&] {
    const Json json = Json::parse(text);
    Position position = {.graph_fingerprint = IntegerOf<uint32_t>(json.at("graph")),
                         .data_order = json.at("data_order"),
                         .minibatch = IntegerOf(json.at("minibatch")),
                         .step = IntegerOf(json.at("step")),
                         .random_step = IntegerOf(json.at("random_step")),
                         .best_epoch = IntegerOf(json.at("best_epoch"))};
    if (json.contains("provenance")) position.provenance = ProvenanceOf(json.at("provenance"));
    for (const Json& sum : json.at("loss_sums")) position.loss_sums.push_back(NumberOf(sum));
    for (const Json& epoch : json.at("epochs")) {
      TrainReport& report =
          position.history.emplace_back(TrainReport{++position.epoch, IntegerOf(epoch.at("step"))});
      for (const auto& score : epoch.at("scores").items()) {
        report.scores[score.key()] = NumberOf(score.value());
      }
    }
    Require(position.minibatch >= 0 && position.step >= 0 &&
                CanCountOn(std::max({position.minibatch, position.step, position.random_step})) &&
                position.best_epoch >= 0 && position.best_epoch <= position.epoch,
            "its position is out of range");
    return position;
  });
}

}  // namespace pullback::internal
