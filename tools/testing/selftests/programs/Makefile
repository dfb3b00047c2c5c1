# SPDX-License-Identifier: GPL-2.0
# Builds each C file here into a program of the same name in $(O).

O ?= .
CFLAGS := -O2 -g -Wall -Wextra -Werror
LDLIBS := -lrdmacm -libverbs

all: $(patsubst %.c,$(O)/%,$(wildcard *.c))

$(O)/%: %.c $(wildcard *.h)
	$(CC) $(CFLAGS) -o $@ $< $(LDLIBS)

$(O)/dapl_segments: LDLIBS := -ldat2
$(O)/mpi_exchange: CC := mpicc.openmpi
