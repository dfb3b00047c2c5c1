/* SPDX-License-Identifier: GPL-2.0 */
#ifndef EXPECT_H
#define EXPECT_H

#include <err.h>
#include <errno.h>

/* Ends the program unless the condition holds. The caller's timeout ends one that hangs. */
#define EXPECT(condition)							\
	do {									\
		if (!(condition))						\
			errx(1, "%s:%d: expected %s (last errno %d)",		\
			     __FILE__, __LINE__, #condition, errno);		\
	} while (0)

#endif
