# SPDX-License-Identifier: GPL-2.0
#
# Kbuild has no dependencies between Rust crates, so all of them are built from this one file, where
# each can name the others as prerequisites.

sw := drivers/infiniband/sw

# A panic is a kernel crash.
rustflags-y += $(addprefix -Dclippy::,expect_used indexing_slicing panic string_slice todo \
				      unimplemented unreachable unwrap_used)

obj-m += rust/rdma_rs.o
rust/rdma_rs-y := rust/rdma.o rust/helpers/helpers.o rust/rdma_exports.o

obj-m += $(sw)/verbs/soft_verbs.o
$(sw)/verbs/soft_verbs-y := $(sw)/transport/soft_transport.o $(sw)/verbs/verbs.o \
			    $(sw)/verbs/verbs_exports.o

obj-m += $(sw)/roce/soft_roce.o
obj-m += $(sw)/hfi1/soft_hfi1.o
obj-m += $(sw)/bnxt_re/soft_bnxt_re.o

obj-m += $(sw)/efa/soft_efa.o
$(sw)/efa/soft_efa-y := $(sw)/srd/soft_srd.o $(sw)/efa/efa.o

efa_abi := drivers/infiniband/efa_abi

obj-m += $(efa_abi)/efa_uverbs.o
$(efa_abi)/efa_uverbs-y := $(efa_abi)/efa_abi.o $(efa_abi)/efa_abi_exports.o

obj-m += drivers/infiniband/hw/efa/efa_rs.o

# Rust has no stable ABI, and the kernel no MODVERSIONS. A hash of each library's source goes into
# the names of its symbols, so that a module of another build refuses to load.
source_hash = $(firstword $(shell find $(src)/$(1) -name '*.rs' -o -name '*.c' | sort | \
	xargs cat | sha1sum))

# $(call crate,object): other crates of its module can use it.
define crate
crates += $(1)
RUSTFLAGS_$(1).o += --emit=metadata=$(obj)/$(dir $(1))lib$(notdir $(1)).rmeta
endef

# $(call library,object,module's export object): other modules can use it too, and find its symbols.
define library
$(call crate,$(1))
RUSTFLAGS_$(1).o += -Cmetadata=$(call source_hash,$(dir $(1)))
$(obj)/$(2).o: $(obj)/$(1).exports.h
CFLAGS_$(2).o += -include $(src)/rust/exports.h -include $(obj)/$(1).exports.h
targets += $(1).exports.h
endef

# $(call uses,object,libraries)
define uses
crates += $(1)
$(obj)/$(1).rustdoc: $(patsubst %,$(obj)/%.rustdoc,$(2))
$(obj)/$(1).o: $(patsubst %,$(obj)/%.o,$(2))
RUSTFLAGS_$(1).o += $(foreach crate,$(2),-L $(obj)/$(dir $(crate)) --extern $(notdir $(crate)))
endef

core := rust/rdma $(sw)/transport/soft_transport $(sw)/verbs/verbs

$(eval $(call library,rust/rdma,rust/rdma_exports))
$(eval $(call library,$(sw)/transport/soft_transport,$(sw)/verbs/verbs_exports))
$(eval $(call library,$(sw)/verbs/verbs,$(sw)/verbs/verbs_exports))
$(eval $(call uses,$(sw)/verbs/verbs,rust/rdma $(sw)/transport/soft_transport))
$(eval $(call uses,$(sw)/roce/soft_roce,$(core)))
$(eval $(call uses,$(sw)/hfi1/soft_hfi1,$(core)))
$(eval $(call uses,$(sw)/bnxt_re/soft_bnxt_re,$(core)))
$(eval $(call library,$(efa_abi)/efa_abi,$(efa_abi)/efa_abi_exports))
$(eval $(call uses,$(efa_abi)/efa_abi,rust/rdma))
$(eval $(call uses,drivers/infiniband/hw/efa/efa_rs,rust/rdma $(efa_abi)/efa_abi))
$(eval $(call crate,$(sw)/srd/soft_srd))
$(eval $(call uses,$(sw)/srd/soft_srd,$(sw)/transport/soft_transport))
$(eval $(call uses,$(sw)/efa/efa,$(core) $(sw)/srd/soft_srd $(efa_abi)/efa_abi))

quiet_cmd_rust_exports = EXPORTS $@
      cmd_rust_exports = $(NM) -p --defined-only $< | \
	awk '$$2 ~ /[TRDB]/ && $$3 ~ /^_R/ && $$3 !~ /__module_init/ \
		{ print "EXPORT_SYMBOL_RUST_GPL(" $$3 ");" }' > $@

$(obj)/%.exports.h: $(obj)/%.o FORCE
	$(call if_changed,rust_exports)

include $(src)/rust/Kbuild.bindings

ifdef RUSTDOC_OUTPUT
include $(src)/scripts/Kbuild.doc
endif
