#include "tests/support/listing.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <fstream>

#include "tests/support/checks.h"

namespace tierline {
namespace {

std::vector<int64_t> Numbers(const std::string& text) {
  std::vector<int64_t> numbers;
  for (const auto part : absl::StrSplit(text, absl::ByAnyChar("[,]x"), absl::SkipEmpty()))
    numbers.push_back(std::stoll(std::string(part)));
  return numbers;
}

Value ValueOf(const std::string& text) {
  if (text.starts_with('[')) return Value::Integers(Numbers(text), ValueType::kI64);
  int64_t number = 0;
  return absl::SimpleAtoi(text, &number) ? Value::Integer(number) : Value::String(text);
}

}  // namespace

Manifest ListedModel(const std::string& name) {
  Container container;
  std::ifstream lines(TestData("headers") / (name + ".tsv"));
  int64_t offset = 0;
  for (std::string line; std::getline(lines, line);) {
    const std::vector<std::string> cells = absl::StrSplit(line, '\t');
    if (cells[0] == "#kv") container.metadata.values[cells[1]] = ValueOf(cells[2]);
    if (line.starts_with("#") || cells[0] == "shard") continue;
    Tensor& tensor = container.tensors.emplace_back(Tensor{cells[1], FindCodec(cells[2])});
    for (const int64_t size : Numbers(cells[3])) tensor.dims.push_back(size);
    tensor.extent = {0, offset, *tensor.ExpectedBytes()};
    offset = tensor.extent.end();
    EXPECT_EQ(tensor.extent.bytes, std::stoll(cells[4])) << line;
  }
  return Manifest::FromContainer(std::move(container)).value();
}

}  // namespace tierline
