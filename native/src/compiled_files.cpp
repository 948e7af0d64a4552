#include "compiled_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cstdio>
#include <filesystem>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "errors.h"

namespace gg {
namespace {

namespace fs = std::filesystem;

constexpr const char* plan_file = "plan.json";
constexpr const char* weights_file = "weights.bin";
constexpr int64_t max_plan_bytes = 1 << 30;

// With all links followed. It is empty if there is no such file.
fs::path resolved(const fs::path& path) {
    std::error_code ignored;
    return fs::canonical(path, ignored);
}

// A link may not lead out of the bundle. Where the plan is one, as in the Hugging Face cache, its folders count too.
bool stays_inside(const fs::path& folder, const std::string& name) {
    std::vector<fs::path> homes{folder, resolved(folder / plan_file).parent_path()};
    std::error_code is_no_link;
    const fs::path linked = resolved((folder / fs::read_symlink(folder / plan_file, is_no_link)).parent_path());
    if (!is_no_link && linked.filename() == "blobs") {
        homes.insert(homes.end(), {linked, linked.parent_path().parent_path() / "blobs"});
    }
    const fs::path file = resolved(folder / name);
    return std::any_of(homes.begin(), homes.end(), [&](const fs::path& home) {
        return !home.empty() && std::mismatch(home.begin(), home.end(), file.begin(), file.end()).first == home.end();
    });
}

[[noreturn]] void replaced(const std::string& folder) {
    fail(GG_BAD_BUNDLE, folder, " was replaced while a session had it open. Open it again.");
}

}  // namespace

// The file itself, whatever takes its name later.
class CompiledFiles::File {
public:
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    explicit File(const std::string& path) : descriptor_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
        const struct stat found = status();
        is_regular = S_ISREG(found.st_mode);
        size = found.st_size;
        version = version_in(found);
    }
    File(const File&) = delete;
    File& operator=(const File&) = delete;

    ~File() {
        if (mapping_ != MAP_FAILED) {
            munmap(mapping_, static_cast<size_t>(size));
        }
        if (descriptor_ >= 0) {
            close(descriptor_);
        }
    }

    bool has_changed() const { return version_in(status()) != version; }
    bool has_other_names() const { return status().st_nlink > 1; }

    // It gives the file to `take`, a piece at a time.
    template <typename Take>
    void read_all(const std::string& name, Take take) const {
        std::vector<char> buffer(static_cast<size_t>(std::min<int64_t>(size, 1 << 20)));
        for (int64_t done = 0; done < size;) {
            const ssize_t count = read(descriptor_, buffer.data(), buffer.size());
            if (count > 0) {
                take(buffer.data(), static_cast<size_t>(count));
                done += count;
            } else if (count == 0 || errno != EINTR) {
                damaged(name, " cannot be read");
            }
        }
    }

    std::byte* mapped() {
        if (mapping_ == MAP_FAILED) {
            mapping_ = mmap(nullptr, static_cast<size_t>(size), PROT_READ, MAP_PRIVATE, descriptor_, 0);
        }
        if (mapping_ == MAP_FAILED) {
            fail(GG_NO_MEMORY, "the weights cannot be mapped into memory");
        }
        return static_cast<std::byte*>(mapping_);
    }

    bool is_regular;
    int64_t size;
    Version version;

private:
    // All zeros if the file did not open.
    struct stat status() const {
        struct stat found {};
        fstat(descriptor_, &found);
        return found;
    }

    static Version version_in(const struct stat& found) {
        return {static_cast<int64_t>(found.st_ino), found.st_size, found.st_mtim.tv_sec, found.st_mtim.tv_nsec};
    }

    int descriptor_;
    void* mapping_ = MAP_FAILED;
};

CompiledFiles::CompiledFiles(const std::string& folder) : folder_(resolved(folder)) {
    if (folder_.empty()) {
        fail(GG_BAD_BUNDLE, "there is no folder ", folder);
    }
    if (File(folder_).is_regular) {
        fail(GG_UNSUPPORTED, folder, " is a file, and the native runtime takes the folder of a bundle or a build. ",
             "A one-file output runs on onnxruntime itself.");
    }
    const File file(path_of(plan_file));
    if (!file.is_regular || file.size > max_plan_bytes) {
        fail(GG_BAD_BUNDLE, folder, " has no ", plan_file,
             " that can be read. Give the folder of a bundle or a build.");
    }
    std::string json;
    file.read_all(plan_file, [&](const char* piece, size_t count) { json.append(piece, count); });
    plan_ = read_plan(json);

    check(weights_file);
    for (const Block& block : plan_.blocks) {
        check(block.file);
    }
    for (const Joined& joined : plan_.joined) {
        check(joined.file);
    }
    for (const auto& [name, checksum] : plan_.checksums) {
        check(name);
    }
    map_constants();
}

void CompiledFiles::check(const std::string& name) {
    if (versions_.count(name) != 0) {
        return;
    }
    if (!stays_inside(folder_, name)) {
        damaged(name, " is missing, or links to a file outside the bundle");
    }
    const auto file = std::make_shared<File>(path_of(name));
    if (!file->is_regular) {
        damaged(name, " cannot be read");
    }
    if (name == weights_file) {
        if (static_cast<uint64_t>(file->size) != plan_.weights_bytes) {
            damaged(name, " has ", file->size, " bytes, not ", plan_.weights_bytes);
        }
        weights_ = file;
    }
    if (const auto listed = plan_.checksums.find(name); listed != plan_.checksums.end()) {
        XXH3_state_t state{};
        XXH3_64bits_reset(&state);
        file->read_all(name, [&](const char* piece, size_t count) { XXH3_64bits_update(&state, piece, count); });
        std::array<char, 17> digits{};
        std::snprintf(digits.data(), digits.size(), "%016" PRIx64, static_cast<uint64_t>(XXH3_64bits_digest(&state)));
        if (listed->second != digits.data()) {
            damaged(name, " has changed, or is from another compile than ", plan_file);
        }
    }
    versions_[name] = file->version;
}

void CompiledFiles::map_constants() {
    for (const Data& data : plan_.constants) {
        const size_t bytes = bytes_of(data.dtype, data.shape);
        if (data.values || bytes == 0) {
            constants_.push_back(data.values ? *data.values : Tensor(data.dtype, data.shape));
        } else {
            constants_.emplace_back(data.dtype, data.shape, weights_->mapped() + data.offset, bytes, weights_);
        }
    }
}

bool CompiledFiles::weights_are_linked() const {
    return weights_->has_other_names() || resolved(path_of(weights_file)) != path_of(weights_file);
}

void CompiledFiles::require_unchanged(const std::string& name) const {
    for (const std::string& each : {name, std::string(weights_file)}) {
        if (File(path_of(each)).version != versions_.at(each)) {
            replaced(folder_);
        }
    }
}

void CompiledFiles::require_weights_not_overwritten() const {
    if (plan_.weights_bytes > 0 && weights_->has_changed()) {
        replaced(folder_);
    }
}

}  // namespace gg
