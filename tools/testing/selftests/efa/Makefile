# SPDX-License-Identifier: GPL-2.0
#
# Builds the programs of the EFA selftests in $(O).

O ?= .
CFLAGS := -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE

all: $(O)/srd_test $(O)/writedata

$(O)/srd_test: srd_test.c endpoint.c endpoint.h expect.h
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^) -lefa -libverbs

$(O)/writedata: writedata.c expect.h
	$(CC) $(CFLAGS) -o $@ $< -lfabric
