# SPDX-License-Identifier: GPL-2.0
# All that may differ between the admin commands of efa and of efa_rs.

# efa_rs does not claim to be part of the kernel.
s/ in_tree=[01]$//

# efa chains a page list only if no contiguous buffer is to be had; efa_rs whenever it is over 32 KiB.
s/^REG_MR control=[13] (pd=[0-9]+ len=20479800 )/REG_MR \1/
