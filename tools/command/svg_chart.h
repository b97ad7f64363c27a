// Line charts as inline SVG, which the page's style sheet colours.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace tierline {

std::string EscapeHtml(std::string_view text);

struct ChartPoint {
  double x;
  double y;
  std::string tip;
  bool marked = false;
};

struct ChartLine {
  std::string name;
  std::vector<ChartPoint> points;
};

struct Chart {
  // A figure with its caption and legend. The y axis starts at 0.
  std::string Html() const;

  std::string title;
  std::string x_label;
  bool logarithmic = false;  // The x axis, on which points at 0 are then left out.
  std::vector<ChartLine> lines;
};

}  // namespace tierline
