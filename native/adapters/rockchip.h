/* An example backend for Rockchip's board runtime, librknnrt. It has NEVER been compiled against Rockchip's SDK, nor
 * run. Check it on your board with `graphgear-run --expect`, as docs/native.md shows. */
#ifndef GRAPHGEAR_ROCKCHIP_H
#define GRAPHGEAR_ROCKCHIP_H

#include "graphgear.h"

#ifdef __cplusplus
extern "C" {
#endif

/* For `gg_options.backend`. Any number of sessions may use it. */
const gg_backend* gg_rockchip_backend(void);

#ifdef __cplusplus
}
#endif
#endif
