#include "tools/command/svg_chart.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>

#include "io/status.h"

namespace tierline {
namespace {

constexpr double kWidth = 480;
constexpr double kHeight = 250;
constexpr double kLeft = 46;
constexpr double kRight = kWidth - 18;
constexpr double kTop = 10;
constexpr double kBottom = kHeight - 40;
constexpr size_t kColours = 5;

// Runs from `low` to `high` in ticks. On a logarithmic axis all three are powers of two.
struct Axis {
  static Axis Linear(double most) {
    const double rough = std::max(most, 1e-9) / 5;
    const double decade = std::pow(10, std::floor(std::log10(rough)));
    const double step = decade * (rough > 5 * decade   ? 10
                                  : rough > 2 * decade ? 5
                                  : rough > decade     ? 2
                                                       : 1);
    return {0, std::max(std::ceil(most / step), 1.0) * step, step, false};
  }
  static Axis Logarithmic(double least, double most) {
    const double low = std::floor(std::log2(least));
    const double high = std::max(std::ceil(std::log2(most)), low + 1);
    return {low, high, std::ceil((high - low) / 9), true};
  }

  double Share(double value) const {
    return ((logarithmic ? std::log2(value) : value) - low) / (high - low);
  }
  std::vector<double> Ticks() const {
    std::vector<double> ticks;
    for (int i = 0; low + i * step <= high + step / 100; ++i)
      ticks.push_back(logarithmic ? std::exp2(low + i * step) : low + i * step);
    return ticks;
  }

  double low;
  double high;
  double step;
  bool logarithmic;
};

}  // namespace

std::string EscapeHtml(std::string_view text) {
  return absl::StrReplaceAll(
      std::string(text),
      {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string Chart::Html() const {
  std::vector<ChartLine> shown = lines;
  double least_x = INFINITY;
  double most_x = 0;
  double most_y = 0;
  for (ChartLine& line : shown) {
    std::erase_if(line.points,
                  [&](const ChartPoint& point) { return logarithmic && point.x <= 0; });
    for (const ChartPoint& point : line.points) {
      least_x = std::min(least_x, point.x);
      most_x = std::max(most_x, point.x);
      most_y = std::max(most_y, point.y);
    }
  }
  if (most_x == 0) return "";
  Axis across = logarithmic ? Axis::Logarithmic(least_x, most_x) : Axis::Linear(most_x);
  if (!logarithmic) across.high = most_x;
  const Axis up = Axis::Linear(most_y > 0 ? most_y : 1);
  const auto x_of = [&](double x) { return std::lerp(kLeft, kRight, across.Share(x)); };
  const auto y_of = [&](double y) { return std::lerp(kBottom, kTop, up.Share(y)); };

  std::string html = absl::StrFormat(
      R"(<figure><figcaption>%1$s</figcaption><svg viewBox="0 0 %2$g %3$g" role="img" aria-label="%1$s">)",
      EscapeHtml(title), kWidth, kHeight);
  const auto text = [&](double x, double y, const char* anchor, const std::string& words) {
    absl::StrAppendFormat(&html, R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)", x, y,
                          anchor, EscapeHtml(words));
  };
  for (const double tick : up.Ticks()) {
    absl::StrAppendFormat(&html, R"(<path class="grid" d="M%g %.1fH%g"/>)", kLeft, y_of(tick),
                          kRight);
    text(kLeft - 6, y_of(tick) + 4, "end", absl::StrFormat("%g", tick));
  }
  for (const double tick : across.Ticks())
    text(x_of(tick), kBottom + 17, "middle", absl::StrFormat("%g", tick));
  text((kLeft + kRight) / 2, kHeight - 4, "middle", x_label);

  std::string legend;
  for (size_t i = 0; i < shown.size(); ++i) {
    absl::StrAppendFormat(&legend, R"(<span class="c%d">%s</span>)", i % kColours,
                          EscapeHtml(shown[i].name));
    absl::StrAppendFormat(&html, R"(<g class="c%d"><polyline points=")", i % kColours);
    for (const ChartPoint& point : shown[i].points)
      absl::StrAppendFormat(&html, "%.1f,%.1f ", x_of(point.x), y_of(point.y));
    html += R"("/>)";
    for (const ChartPoint& point : shown[i].points) {
      absl::StrAppendFormat(&html,
                            R"(<circle%s cx="%.1f" cy="%.1f" r="4"><title>%s</title></circle>)",
                            point.marked ? R"( class="marked")" : "", x_of(point.x), y_of(point.y),
                            EscapeHtml(point.tip));
    }
    html += "</g>";
  }
  return html + R"(</svg><p class="legend">)" + legend + "</p></figure>\n";
}

}  // namespace tierline
