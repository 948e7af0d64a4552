// Serving one request in tiles. A stage runs only as far as the next piece of the answer needs it.
#pragma once

#include <functional>

#include "executor.h"

namespace gg {

using OnPiece = std::function<void(Tensors)>;

class TiledRun {
public:
    // It runs the prelude, and throws if the request cannot be served.
    TiledRun(const Plan& plan, const Executor& executor, const Tiling& tiling, const Tensors& feeds, RealSizes sizes);

    Tensors outputs();
    // There is only one unless each output lies along the lead.
    void pieces(const OnPiece& on_piece);

private:
    // A tile on one axis. It keeps what lies from `kept_from` to `kept_to`, which count from its start.
    struct Span {
        int64_t length;
        int64_t start;
        int64_t kept_from;
        int64_t kept_to;
    };
    // By tiled axis. None where the stage does not tile it.
    using Tile = std::vector<std::optional<Span>>;

    struct Part {
        Shape start;
        Shape sizes;
    };

    // What a stage has still to run. A band is all the tiles that have one place along the lead.
    struct Progress {
        int64_t bands_run;
        int64_t bands;
    };

    void run_prelude(const Stage& prelude);
    void choose_stages();
    void require_few_tiles() const;

    int64_t tile_count(const Stage& stage, size_t axis) const;
    std::optional<Span> span_of(const Stage& stage, size_t axis, int64_t number) const;
    Shape shape_of(const StoredTensor& tensor, const Tile& tile) const;
    Part read_part(const StoredTensor& tensor, const Tile& tile) const;
    Part kept_part(const StoredTensor& tensor, const Tile& tile) const;
    std::optional<size_t> axis_along_lead(size_t number) const;

    void make(size_t number, int64_t stop);
    void run_band(const Stage& stage, int64_t band);
    void drop_unneeded();
    Tensors run_tile(const Stage& stage, const Tile& tile);
    void store(const Stage& stage, const Tile& tile, const Tensors& results);
    Tensor& array(size_t number);

    const Plan& plan_;
    const Executor& executor_;
    const Tiling& tiling_;
    RealSizes sizes_;
    Tile untiled_;
    std::vector<const Stage*> stages_;
    std::vector<Progress> progress_;
    std::optional<size_t> lead_;  // The tiled axis along which the pieces follow each other.
    // These three are by stored tensor.
    std::vector<std::optional<Tensor>> arrays_;
    std::vector<std::optional<size_t>> makers_;
    std::vector<int64_t> written_;  // How far along the lead it is final.
};

}  // namespace gg
