// SPDX-License-Identifier: GPL-2.0

/*
 * Wrappers for the macros, inline functions and bit fields that Rust cannot reach.
 *
 * They are exported because generic and inlined Rust code runs in the modules that use it.
 */

#include <linux/export.h>

#define HELPER(type, name, ...)			\
	type rdma_rs_##name(__VA_ARGS__);	\
	EXPORT_SYMBOL_GPL(rdma_rs_##name);	\
	type rdma_rs_##name(__VA_ARGS__)

#ifdef __BINDGEN__
#define CONSTANT(type, name) const type RDMA_RS_##name = name
#else
#define CONSTANT(type, name) static_assert(sizeof(name))
#endif

#include "ib.c"
#include "mm.c"
#include "net.c"
#include "pci.c"
#include "sync.c"
#include "trace.c"
#include "trap.c"
