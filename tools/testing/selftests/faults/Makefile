# SPDX-License-Identifier: GPL-2.0
# Builds the programs of the faults selftest and of the soak in $(O), on the verbs fixture.

O ?= .
FIXTURE := ../verbs/fixture
CFLAGS := -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE -I$(FIXTURE)

fixture := $(patsubst %,$(O)/%.o,check endpoint memory outcome transfer)

programs := $(O)/traffic $(O)/connects $(O)/removal

all: $(programs)

$(programs): $(O)/%: %.c hosts.h $(fixture)
	$(CC) $(CFLAGS) -o $@ $< $(fixture) -lrdmacm -lefa -libverbs

$(O)/%.o: $(FIXTURE)/%.c $(wildcard $(FIXTURE)/*.h)
	$(CC) $(CFLAGS) -c -o $@ $<
