// Serving one request: choosing its gear, padding it, running it, and cutting the results back.
#pragma once

#include "router.h"
#include "tiles.h"

namespace gg {

// It is used from several threads at once. Feeds and outputs are in the plan's order.
class Server {
public:
    Server(const std::string& folder, const gg_options& options);

    const CompiledFiles& files() const { return files_; }
    const Plan& plan() const { return files_.plan(); }
    const Router& router() const { return router_; }

    // All outputs, as the original gives them.
    Tensors answer(Tensors feeds) const;
    // The same, in parts that follow each other along a tiled axis.
    void answer_in_pieces(Tensors feeds, const OnPiece& on_piece) const;

    // Between the model's types and those in which the gears take and give what is carried.
    Tensor as_carried(const Carry& carry, const Tensor& input) const;
    Tensors as_declared(Tensors outputs) const;

    // The rest serves a state too, and has the gears' types. `depth` counts the splits and cuts that led to a call.

    // It throws if nothing serves the request, so a miss stands for the fallback.
    Choice choose(const Tensors& feeds, const std::optional<Sizes>& sizes) const;
    Tensors whole_outputs(const Tensors& feeds, const Choice& choice, int depth) const;
    // The outputs at their real sizes. One to which the gear appends has only its new rows.
    Tensors run_padded(const Tensors& feeds, const Padded& choice) const;
    // Gives `serve` the feeds of each piece in turn, and joins what it returns.
    Tensors piece_by_piece(const Tensors& feeds, const Pieces& pieces,
                           const std::function<Tensors(Tensors)>& serve) const;
    // Whether a carried output holds nothing, in all gears that have the request's switches.
    bool is_placeholder(const Tensors& feeds, size_t output) const;

private:
    Tensors as_carried(Tensors feeds) const;
    Tensors part_by_part(const Tensors& feeds, const Split& split, int depth) const;
    Tensors with_carried_passed_on(const Tensors& feeds, const Pieces& pieces, int depth) const;
    void crop_masked(Tensors& results, const GearMasks& masks, RealSizes real) const;
    void crop_padded(Tensors& outputs, const Tensors& feeds, const Route& route) const;
    [[noreturn]] void refuse(const Tensors& feeds, const std::optional<Sizes>& sizes) const;

    CompiledFiles files_;
    Router router_;
    Executor executor_;
};

// It throws once a request has been split or cut more often than any sound plan needs. It returns `depth` + 1.
int deeper(int depth);

}  // namespace gg
