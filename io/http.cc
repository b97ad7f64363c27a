#include "io/http.h"

#include <absl/strings/numbers.h>
#include <curl/curl.h>

#include <map>

namespace tierline {
namespace {

constexpr size_t kMostAtOnce = 16;

using UrlHandle = std::unique_ptr<CURLU, decltype(&curl_url_cleanup)>;

UrlHandle HandleOf(const std::string& text) {
  UrlHandle url(curl_url(), curl_url_cleanup);
  if (curl_url_set(url.get(), CURLUPART_URL, text.c_str(), CURLU_ALLOW_SPACE) != CURLUE_OK)
    url.reset();
  return url;
}

std::string PartOf(const UrlHandle& url, CURLUPart part, unsigned flags = 0) {
  char* text = nullptr;
  curl_url_get(url.get(), part, &text, flags);
  const std::unique_ptr<char, decltype(&curl_free)> owned(text, curl_free);
  return text != nullptr ? text : "";
}

class Transfer {
 public:
  Transfer(Download& download, CURLM* multi, const std::string& token)
      : download_(download), multi_(multi) {
    Set(CURLOPT_URL, download.url.c_str());
    Set(CURLOPT_PROTOCOLS_STR, "http,https");
    Set(CURLOPT_FOLLOWLOCATION, 1L);
    Set(CURLOPT_MAXREDIRS, 10L);
    Set(CURLOPT_FAILONERROR, 1L);
    Set(CURLOPT_CONNECTTIMEOUT, 15L);
    Set(CURLOPT_LOW_SPEED_LIMIT, 100L);
    Set(CURLOPT_LOW_SPEED_TIME, 30L);
    Set(CURLOPT_USERAGENT, "tierline");
    Set(CURLOPT_WRITEFUNCTION, &Transfer::Append);
    Set(CURLOPT_WRITEDATA, &download);
    const std::string range =
        absl::StrFormat("%d-%d", download.offset, download.offset + download.most_bytes - 1);
    if (download.ranged) Set(CURLOPT_RANGE, range.c_str());
    // libcurl drops this header at a redirect to another scheme, host or port.
    if (!token.empty())
      headers_ = curl_slist_append(nullptr, ("Authorization: Bearer " + token).c_str());
    Set(CURLOPT_HTTPHEADER, headers_);
    curl_multi_add_handle(multi_, easy_);
  }
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() {
    curl_multi_remove_handle(multi_, easy_);
    curl_easy_cleanup(easy_);
    curl_slist_free_all(headers_);
  }

  CURL* easy() const { return easy_; }
  void End(CURLcode result) { download_.status = Outcome(result); }

 private:
  template <class T>
  void Set(CURLoption option, T value) {
    curl_easy_setopt(easy_, option, value);
  }

  // Stops a server that sends the whole file.
  static size_t Append(const char* data, size_t /*one*/, size_t bytes, Download* download) {
    if (std::cmp_greater(download->body.size() + bytes, download->most_bytes)) return 0;
    download->body.append(data, bytes);
    return bytes;
  }

  absl::Status Outcome(CURLcode result) {
    long code = 0;
    curl_easy_getinfo(easy_, CURLINFO_RESPONSE_CODE, &code);
    if (code == 404) return absl::NotFoundError("the server has no such file");
    if (code == 401 || code == 403) {
      return absl::PermissionDeniedError(absl::StrFormat(
          "HTTP %d: it is absent, private or gated; Hugging Face takes a token in HF_TOKEN", code));
    }
    if (code == 416 && download_.offset == 0) return absl::OkStatus();  // An empty file.
    if (code >= 400) return absl::UnavailableError(absl::StrFormat("HTTP %d", code));
    if (download_.ranged && code == 200 && (result == CURLE_WRITE_ERROR || download_.offset > 0))
      return Unsupported("the server does not take range requests; download the file first");
    if (result == CURLE_WRITE_ERROR) return BadFile("the server sent more than was asked for");
    if (result != CURLE_OK) return absl::UnavailableError(curl_easy_strerror(result));
    download_.total_bytes = std::ssize(download_.body);
    return code == 206 ? ReadRange() : absl::OkStatus();
  }

  absl::Status ReadRange() {
    curl_header* header = nullptr;
    curl_easy_header(easy_, "Content-Range", 0, CURLH_HEADER, -1, &header);
    const std::string range = header != nullptr ? header->value : "";
    int64_t& total = download_.total_bytes;
    const bool right =
        range.starts_with(absl::StrFormat("bytes %d-", download_.offset)) &&
        absl::SimpleAtoi(range.substr(range.find('/') + 1), &total) && total >= 0 &&
        std::ssize(download_.body) == std::min(download_.most_bytes, total - download_.offset);
    return right ? absl::OkStatus() : BadFile("the server sent another range than was asked for");
  }

  Download& download_;
  CURLM* multi_;
  CURL* easy_ = curl_easy_init();
  curl_slist* headers_ = nullptr;
};

}  // namespace

absl::StatusOr<Url> Url::Parse(const std::string& text) {
  const UrlHandle url = HandleOf(text);
  const std::string scheme = url ? PartOf(url, CURLUPART_SCHEME) : "";
  if (scheme != "http" && scheme != "https")
    return BadArgument("'%s' is not an HTTP or HTTPS address", Printable(text));
  const std::string port = PartOf(url, CURLUPART_PORT, CURLU_NO_DEFAULT_PORT);
  return Url{text, scheme + "://" + PartOf(url, CURLUPART_HOST) + (port.empty() ? "" : ":" + port),
             PartOf(url, CURLUPART_PATH, CURLU_URLDECODE)};
}

std::string Url::At(const std::string& other) const {
  const UrlHandle url = HandleOf(text);
  curl_url_set(url.get(), CURLUPART_PATH, other.c_str(), CURLU_URLENCODE);
  return PartOf(url, CURLUPART_URL);
}

Http::Http(std::string token, std::string token_origin)
    : token_(std::move(token)),
      token_origin_(std::move(token_origin)),
      multi_(curl_multi_init(), curl_multi_cleanup) {}

void Http::Fetch(std::span<Download> downloads) const {
  std::map<CURL*, std::unique_ptr<Transfer>> running;
  while (!downloads.empty() || !running.empty()) {
    for (; !downloads.empty() && running.size() < kMostAtOnce; downloads = downloads.subspan(1)) {
      const auto url = Url::Parse(downloads[0].url);
      auto transfer = std::make_unique<Transfer>(
          downloads[0], multi_.get(), url.ok() && url->origin == token_origin_ ? token_ : "");
      CURL* easy = transfer->easy();
      running.emplace(easy, std::move(transfer));
    }
    int count = 0;
    curl_multi_perform(multi_.get(), &count);
    const size_t before = running.size();
    while (const CURLMsg* message = curl_multi_info_read(multi_.get(), &count)) {
      const auto ended = running.find(message->easy_handle);
      ended->second->End(message->data.result);
      running.erase(ended);
    }
    if (running.size() == before) curl_multi_poll(multi_.get(), nullptr, 0, 1000, nullptr);
  }
}

}  // namespace tierline
