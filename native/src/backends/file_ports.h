// Between a block's tensors and the types and layouts in which a vendor's runtime has them.
#pragma once

#include "../plan.h"

namespace gg {

// It throws unless the file's ports fit the block's. The other two rely on that.
void check_file_ports(const Block& block);

Tensor to_file_port(const Tensor& tensor, const FilePort& port);
Tensor from_file_port(const Tensor& tensor, const FilePort& port, const BlockPort& own);

}  // namespace gg
