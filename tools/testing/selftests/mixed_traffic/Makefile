# SPDX-License-Identifier: GPL-2.0
# Builds the program of the mixed_traffic selftest in $(O), on the verbs fixture.

O ?= .
FIXTURE := ../verbs/fixture
CFLAGS := -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE -I$(FIXTURE)

$(O)/mixed_traffic: mixed_traffic.c $(patsubst %,$(FIXTURE)/%.c,check endpoint memory) \
		    $(wildcard $(FIXTURE)/*.h)
	$(CC) $(CFLAGS) -o $@ $(filter %.c,$^) -lefa -libverbs
