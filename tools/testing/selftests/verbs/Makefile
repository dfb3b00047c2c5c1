# SPDX-License-Identifier: GPL-2.0
# Builds the fixture and every case into one program, $(O)/verbs_test.

O ?= .
CFLAGS := -O2 -g -Wall -Wextra -Werror -pthread -D_GNU_SOURCE -Ifixture
LDLIBS := -lefa -libverbs

objects := $(patsubst %.c,$(O)/%.o,$(sort $(wildcard fixture/*.c cases/*.c)))

$(O)/verbs_test: $(objects)
	$(CC) $(CFLAGS) -o $@ $^ $(LDLIBS)

$(O)/%.o: %.c $(wildcard fixture/*.h)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) -c -o $@ $<
