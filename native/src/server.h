// Serving one request: choosing its gear, padding it, running it, and cutting the results back.
#pragma once

#include "router.h"
#include "tiles.h"

namespace gg {

// By port. None for one that is left out.
using Given = List<std::optional<Tensor>>;

struct Answer {
    Tensors outputs;
    Tensors feeds;  // The request's, but the carried ones are what a next step would take.
};

// It is used from several threads at once. Feeds and outputs are in the plan's order, and have the gears' types.
class Server {
public:
    Server(const std::string& folder, const gg_options& options) : files_(folder), executor_(files_, options) {}

    const Plan& plan() const { return files_.plan(); }

    // An input that is left out takes its default.
    Tensors feeds_for(const Given& given) const;
    Answer answer(const Tensors& feeds) const;
    // The same outputs, in parts that follow each other along a tiled axis.
    void answer_in_pieces(const Tensors& feeds, const OnPiece& on_piece) const;

private:
    Answer serve(Tensors feeds, const Choice& choice, int depth) const;
    Answer run_gear(Tensors feeds, const Padded& choice) const;
    Tensors part_by_part(const Tensors& feeds, const Split& split, int depth) const;
    Answer piece_by_piece(Tensors feeds, const Pieces& pieces, int depth) const;

    CompiledFiles files_;
    Executor executor_;
};

}  // namespace gg
