// Where the tiles of a request lie, and which part of a stored tensor belongs to each.
#pragma once

#include "formulas.h"

namespace gg {

// Where the kept part of a last tile ends. An output may reach past the end of its input.
constexpr int64_t to_the_end = 1 << 30;

// A tile on one axis. It keeps what lies from `kept_from` to `kept_to`, which count from its start.
struct Span {
    int64_t length = 0, start = 0, kept_from = 0, kept_to = to_the_end;
};

// By name, on the axes that its stage tiles.
using Tile = Table<std::string, Span>;

struct Box {
    Shape start, sizes;
};

inline int64_t ceil_divide(int64_t left, int64_t right) { return floor_divide(left + right - 1, right); }

// Where a stage's tiles lie on one axis. The last ends where the request does.
struct Layout {
    Layout(const TiledAxis& axis, const Overlap& overlap, int64_t size) : name(axis.name), before(overlap.before) {
        // It equals the size modulo the stride, so that each tile ends in the phase in which the request does.
        length = size <= axis.gear ? size : axis.gear - modulo(axis.gear - size, axis.stride);
        step = std::max<int64_t>((length - overlap.before - overlap.after) / axis.stride, 1) * axis.stride;
        last_start = size - length;
        count = ceil_divide(last_start, step) + 1;
    }

    Span span(int64_t number) const {
        const int64_t start = std::min(number * step, last_start);
        const int64_t to_next = std::min(step, last_start - start);
        return {length, start, start > 0 ? before : 0, to_next > 0 ? to_next + before : to_the_end};
    }

    std::string name;
    int64_t before, length, step, last_start, count;
};

// A stage's way through its tiles. The last axis is counted fastest.
struct Pass {
    Tile next_tile() const {
        Tile tile;
        int64_t rest = done;
        for (auto layout = layouts.rbegin(); layout != layouts.rend(); ++layout) {
            tile[layout->name] = layout->span(rest % layout->count);
            rest /= layout->count;
        }
        return tile;
    }

    const Stage* stage;
    List<Layout> layouts;
    int64_t count = 1, done = 0;
};

// All of a tensor that lies under a tile.
inline Box read_part(const StoredTensor& tensor, const Tile& tile, RealSizes sizes) {
    for (const auto& [name, span] : tile) sizes[name] = span.length;
    const auto size_of = [&](const Formula& size) { return std::max<int64_t>(value_of(size, sizes), 0); };
    Box part{Shape(tensor.shape.size()), tensor.shape.map(size_of)};
    for (const auto& [name, follows] : tensor.follows) {
        if (!tile.has(name)) continue;
        const int64_t scaled = tile.at(name).start * follows.times;
        require_intact(scaled % follows.over == 0, "a tile starts between two positions of a tensor");
        part.start[follows.axis] = scaled / follows.over;
    }
    return part;
}

// Of that, what belongs to no other tile. Its start counts from the tile's.
inline Box kept_part(const StoredTensor& tensor, const Tile& tile, const Box& under) {
    Box part{Shape(under.sizes.size()), under.sizes};
    for (const auto& [name, follows] : tensor.follows) {
        if (!tile.has(name)) continue;
        const auto [axis, times, over] = follows;
        const int64_t from = std::min(ceil_divide(tile.at(name).kept_from * times, over), under.sizes[axis]);
        const int64_t to = std::min(ceil_divide(tile.at(name).kept_to * times, over), under.sizes[axis]);
        part.start[axis] = from;
        part.sizes[axis] = to - from;
    }
    return part;
}

// As a slice does, it stops at the end of the tensor.
inline Box clipped(Box part, const Shape& bounds) {
    for (size_t axis = 0; axis < part.sizes.size(); ++axis) {
        part.start[axis] = std::min(part.start[axis], bounds[axis]);
        part.sizes[axis] = std::min(part.sizes[axis], bounds[axis] - part.start[axis]);
    }
    return part;
}

}  // namespace gg
