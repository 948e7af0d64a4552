#include "compiled_files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <fstream>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace gg {
namespace {

namespace fs = std::filesystem;

constexpr const char* plan_file = "plan.json";
constexpr const char* weights_file = "weights.bin";
constexpr const char* replaced = " was replaced while a session had it open. Open it again.";
constexpr uintmax_t max_plan_bytes = 1 << 30;

// With all links followed. It is empty if there is no such file.
fs::path resolved(const fs::path& path) {
    std::error_code ignored;
    return fs::canonical(path, ignored);
}

// A link may not lead out of the bundle. Where the plan is one, as in the Hugging Face cache, its folders count too.
bool lies_inside(const fs::path& folder, const fs::path& file) {
    List<fs::path> homes{folder, resolved(folder / plan_file).parent_path()};
    std::error_code is_no_link;
    const fs::path linked = resolved((folder / fs::read_symlink(folder / plan_file, is_no_link)).parent_path());
    if (!is_no_link && linked.filename() == "blobs") {
        homes.insert(homes.end(), {linked, linked.parent_path().parent_path() / "blobs"});
    }
    return homes.any([&](const fs::path& home) {
        return !home.empty() && std::mismatch(home.begin(), home.end(), file.begin(), file.end()).first == home.end();
    });
}

CompiledFiles::Version version_in(const struct stat& status) {
    return {static_cast<int64_t>(status.st_ino), status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

// These two give zeros if there is no such file.
CompiledFiles::Version version_of(const std::string& path) {
    struct stat status {};
    stat(path.c_str(), &status);
    return version_in(status);
}

CompiledFiles::Version version_of(int descriptor) {
    struct stat status {};
    fstat(descriptor, &status);
    return version_in(status);
}

uint64_t checksum_of(const std::string& path) {
    XXH3_state_t state{};
    XXH3_64bits_reset(&state);
    std::ifstream file(path, std::ios::binary);
    List<char> piece(1 << 16);
    while (file.read(piece.data(), piece.size()).gcount() > 0) XXH3_64bits_update(&state, piece.data(), file.gcount());
    return XXH3_64bits_digest(&state);
}

}  // namespace

// The file itself, whatever takes its name later.
struct CompiledFiles::Mapping {
    Mapping(const std::string& path, size_t size)
        : descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC)),
          size(size),
          data(size == 0 ? nullptr : mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0)) {}

    ~Mapping() {
        munmap(data, size);
        close(descriptor);
    }

    int descriptor;
    size_t size;
    void* data;
};

CompiledFiles::CompiledFiles(const std::string& folder) : folder_(resolved(folder)) {
    require(!folder_.empty(), GG_BAD_BUNDLE, "there is no folder ", folder);
    require(fs::is_directory(folder_), GG_UNSUPPORTED, folder, " is a file, and the native runtime takes the folder ",
            "of a bundle or a build. A one-file output runs on onnxruntime itself.");
    require(fs::is_regular_file(path_of(plan_file)) && fs::file_size(path_of(plan_file)) <= max_plan_bytes,
            GG_BAD_BUNDLE, folder, " has no plan.json that can be read. Give the folder of a bundle or a build.");
    check(weights_file);
    weights_ = std::make_unique<Mapping>(path_of(weights_file), fs::file_size(path_of(weights_file)));
    require(weights_->data != MAP_FAILED, GG_BAD_BUNDLE, "weights.bin cannot be read, or mapped into memory");
    require_weights_not_overwritten();
    std::ifstream file(path_of(plan_file));
    plan_ = read_plan(file, {static_cast<const char*>(weights_->data), weights_->size});

    for (const Block& block : plan_.blocks) check(block.file);
    for (const Joined& joined : plan_.joined) check(joined.file);
    for (const auto& [name, digits] : plan_.checksums) {
        check(name);
        require_intact(checksum_of(path_of(name)) == std::strtoull(digits.c_str(), nullptr, 16), name,
                       " has changed, or is from another compile than plan.json");
    }
    require_unchanged(weights_file);
}

CompiledFiles::~CompiledFiles() = default;

void CompiledFiles::check(const std::string& name) {
    if (versions_.has(name)) return;
    require_intact(("/" + name).find("/../") == std::string::npos, "its plan names ", name, ", outside the bundle");
    const fs::path file = resolved(path_of(name));
    require_intact(lies_inside(folder_, file), name, " is missing, or links to a file outside the bundle");
    require_intact(fs::is_regular_file(file), name, " cannot be read");  // Opening a pipe would wait for a writer.
    versions_[name] = version_of(file);
}

bool CompiledFiles::weights_are_linked() const {
    return fs::hard_link_count(path_of(weights_file)) > 1 || fs::is_symlink(path_of(weights_file));
}

void CompiledFiles::require_unchanged(const std::string& name) const {
    for (const auto& [each, version] : versions_) {
        const bool may_be_read = each == name || each.find(".bin") != std::string::npos;
        require(!may_be_read || version_of(path_of(each)) == version, GG_BAD_BUNDLE, folder_, replaced);
    }
}

void CompiledFiles::require_weights_not_overwritten() const {
    require(weights_->size == 0 || version_of(weights_->descriptor) == versions_.at(weights_file), GG_BAD_BUNDLE,
            folder_, replaced);
}

}  // namespace gg
