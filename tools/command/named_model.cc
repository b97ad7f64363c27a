#include "tools/command/named_model.h"

#include <absl/strings/ascii.h>

#include "io/http.h"
#include "io/hub.h"
#include "tools/synth/flash_next.h"

namespace tierline {
namespace {

using Origin = NamedModel::Origin;

Origin OriginOf(const std::string& name) {
  if (FileSource().Exists(name)) return Origin::kLocal;
  const std::string lower = absl::AsciiStrToLower(name);
  if (BuildsByName().contains(lower) && lower != "q4_0") return Origin::kBuiltIn;
  return Hub::IsRemote(name) ? Origin::kRemote : Origin::kLocal;
}

absl::StatusOr<Container> HeadersOf(const std::string& name) {
  if (OriginOf(name) == Origin::kLocal) return OpenContainer(name);
  if (OriginOf(name) == Origin::kRemote) return Hub::FromEnvironment().Open(name);
  const Build build = BuildsByName().at(absl::AsciiStrToLower(name));
  return FlashNextBlueprint(build, {.table_rows = kRealTableRows}, 1).Headers(name);
}

}  // namespace

absl::StatusOr<NamedModel> NamedModel::Open(const std::string& name, const std::string& table) {
  TIERLINE_ASSIGN(Container container, HeadersOf(name));
  if (!table.empty()) {
    TIERLINE_ASSIGN(Container donor, HeadersOf(table));
    TIERLINE_TRY(TakeTable(std::move(donor), container));
  }
  std::string shown = name;
  if (name.find("://") != std::string::npos) {
    if (const auto url = Url::Parse(name); url.ok()) shown = url->origin + url->path;
  }
  auto manifest = Manifest::FromContainer(std::move(container));
  TIERLINE_TRY(WithContext(shown, manifest.status()));
  return NamedModel{Printable(shown), OriginOf(name), *std::move(manifest)};
}

}  // namespace tierline
