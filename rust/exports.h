/* SPDX-License-Identifier: GPL-2.0 */

#include <linux/export.h>

/* Exporting needs only a symbol's address, so its type does not matter. */
#define EXPORT_SYMBOL_RUST_GPL(sym) extern int sym; EXPORT_SYMBOL_GPL(sym)
