# SPDX-License-Identifier: GPL-2.0
# `make`, `make install`, `make uninstall` and `make deb` act on this machine: see
# Documentation/install.md. Every other target works in the lab, a cached Debian root with its own
# toolchain and kernels: see Documentation/testing.md.

KDIR ?= /lib/modules/$(shell uname -r)/build
BUILD ?= $(CURDIR)/build

lab := tools/testing/lab/lab
release = $(shell cut -d'"' -f2 $(KDIR)/include/generated/utsrelease.h 2>/dev/null)
built = $(abspath $(BUILD))/$(release)/modules
# The headers, or if they lack the Rust metadata, a tree in which we regenerate it.
kernel = $(if $(wildcard $(KDIR)/rust/libkernel.rmeta),$(KDIR),$(dir $(built))kernel)

# The tools that built the kernel, as far as they are here.
compiler = $(shell sed -n 's/^CONFIG_CC_VERSION_TEXT="\([^ ]*gcc[^ ]*\).*/\1/p' $(KDIR)/.config)
kflags = KERNELRELEASE=$(release) $(if $(shell command -v '$(compiler)'),CC=$(compiler)) \
	$(if $(shell grep -x CONFIG_CC_IS_CLANG=y $(KDIR)/.config),LLVM=1) \
	$(if $(RUSTC),RUSTC=$(RUSTC)) $(if $(BINDGEN),BINDGEN=$(BINDGEN))

.PHONY: modules check-kernel install uninstall deb clean demo test soak lint fuzz bench vm lab-modules
.PHONY: test-install doc rust-analyzer

modules: check-kernel
	+@test $(kernel) = $(KDIR) || scripts/rust-metadata.sh $(KDIR) $(kernel) $(kflags)
	@mkdir -p $(built)
	+@$(MAKE) --no-print-directory -C $(kernel) $(kflags) M=$(CURDIR) MO=$(built) modules

check-kernel:
	@scripts/check-kernel.sh $(KDIR)

# Like the kernel's own, this does not build again: root may have other compilers in its PATH.
install: $(if $(filter modules,$(MAKECMDGOALS))$(if $(wildcard $(built)/modules.order),,none),modules)
	@scripts/install.sh install $(KDIR) $(built)

uninstall:
	@scripts/install.sh uninstall $(KDIR)

deb:
	@packaging/deb/build.sh $(BUILD)

clean:
	rm -rf $(BUILD)

demo test soak test-install lint fuzz bench:
	@$(lab) $@

vm:
	@$(lab) vm $(if $(RUN),"$(RUN)")

lab-modules:
	@$(lab) modules

doc:
	@mkdir -p $(BUILD)
	@rm -rf $(BUILD)/doc
	@$(lab) doc | tar -C $(BUILD) --extract --no-same-owner
	@echo "Open $(BUILD)/doc/index.html"

rust-analyzer:
	@$(lab) rust-project >rust-project.json || { rm rust-project.json; false; }
	@echo "Wrote rust-project.json"
