// SPDX-License-Identifier: GPL-2.0
/*
 * Boots a kernel by kexec, which runs every driver's shutdown callback.
 *
 * usage: kexec KERNEL INITRAMFS COMMAND-LINE
 */

#include <err.h>
#include <fcntl.h>
#include <string.h>
#include <sys/reboot.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	if (argc != 4)
		errx(2, "usage: kexec KERNEL INITRAMFS COMMAND-LINE");
	if (syscall(SYS_kexec_file_load, open(argv[1], O_RDONLY), open(argv[2], O_RDONLY),
		    strlen(argv[3]) + 1, argv[3], 0UL))
		err(1, "kexec_file_load(%s, %s)", argv[1], argv[2]);
	reboot(RB_KEXEC);
	err(1, "reboot(RB_KEXEC)");
}
