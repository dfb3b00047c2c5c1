# SPDX-License-Identifier: GPL-2.0

O ?= .
CFLAGS := -O2 -g -Wall -Wextra -Werror

$(O)/provoke: provoke.c
	$(CC) $(CFLAGS) -o $@ $< -lefa -libverbs
