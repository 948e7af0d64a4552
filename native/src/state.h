// What one conversation or stream carries from step to step.
#pragma once

#include "server.h"

namespace gg {

// By port. None for one that is left out.
using Given = std::vector<std::optional<Tensor>>;

// The given value, or else the default. It throws if there is neither.
Tensor feed_for(const CompiledFiles& files, const Given& given, size_t input);

class State {
public:
    explicit State(const Server& server);

    // `deliver` gets the outputs, with none for a carried one unless `with_carried`. If it throws, the step is undone.
    void step(const Given& given, bool with_carried, const std::function<void(Given)>& deliver);
    // Keeps the first `length` positions of each cache, as if no later one had been fed.
    void truncate(int64_t length);

private:
    // A carried value in the leading corner of a buffer, whose other elements are zeros. Only the state writes there.
    struct Held {
        Tensor buffer;
        Shape shape;

        Tensor value() const { return box(buffer, {}, shape); }
        void move_into(const Shape& room);
        void clear_padding();
    };
    // By position in `Plan::carry`.
    using AllHeld = std::vector<Held>;

    AllHeld values_for(const Given& given, Tensors& feeds) const;
    Sizes first_sizes(const Sizes& sizes, const std::vector<bool>& is_missing) const;
    std::optional<Sizes> sizes_with(Tensors& feeds, const AllHeld& held) const;
    void require_room(const AllHeld& held) const;
    Tensors serve(Tensors feeds, AllHeld& held, bool on_fallback, int depth) const;
    void extend(Held& held, size_t input, const Tensor& rows, size_t axis) const;

    const Server& server_;
    const Plan& plan_;
    AllHeld held_;  // Empty before the first step.
};

}  // namespace gg
