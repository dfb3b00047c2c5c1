# SPDX-License-Identifier: GPL-2.0
#
# Builds the programs of the efa_rs selftests in $(O).

O ?= .
CFLAGS := -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE -I../efa
# Unlike soft_efa, an adapter holds nothing back for a full completion queue.
CFLAGS += -DCQ_ENTRIES=2048
VPATH := ../efa

all: $(O)/control_path $(O)/srd_test $(O)/kexec

$(O)/kexec: kexec.c
	$(CC) $(CFLAGS) -o $@ $<

$(O)/%: %.c endpoint.c endpoint.h expect.h
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^) -lefa -libverbs
