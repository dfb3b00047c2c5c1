# SPDX-License-Identifier: GPL-2.0
# Builds the cases here with the verbs fixture into $(O)/paging_test, and $(O)/stalled_responder.

O ?= .
FIXTURE := ../verbs/fixture
CFLAGS := -O2 -g -Wall -Wextra -Werror -pthread -D_GNU_SOURCE -I$(FIXTURE)
VPATH := cases $(FIXTURE)

fixture_objects := $(patsubst %.c,$(O)/%.o,$(notdir $(wildcard $(FIXTURE)/*.c)))
case_objects := $(patsubst %.c,$(O)/%.o,$(notdir $(sort $(wildcard cases/*.c))))

all: $(O)/paging_test $(O)/stalled_responder

$(O)/paging_test: $(fixture_objects) $(case_objects)
	$(CC) $(CFLAGS) -o $@ $^ -lefa -libverbs

$(O)/stalled_responder: $(O)/stalled_responder.o $(O)/check.o $(O)/memory.o
	$(CC) $(CFLAGS) -o $@ $^ -lrdmacm -libverbs

$(O)/%.o: %.c $(wildcard $(FIXTURE)/*.h)
	$(CC) $(CFLAGS) -c -o $@ $<
