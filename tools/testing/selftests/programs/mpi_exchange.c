// SPDX-License-Identifier: GPL-2.0
/* Passes messages of 4 bytes to 4 MiB round a ring of MPI ranks, sums them, and checks both. */
#include <err.h>
#include <mpi.h>
#include <stdio.h>

#define MAX_WORDS (1 << 20)

static unsigned int mine[MAX_WORDS], theirs[MAX_WORDS];

static unsigned int word(int rank, int count, int index)
{
	return (index + 1u) * 2654435761u * (2 * rank + 1) + count;
}

static void exchange(int rank, int ranks, int count)
{
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;

	for (int i = 0; i < count; i++)
		mine[i] = word(rank, count, i);

	MPI_Sendrecv(mine, count, MPI_UNSIGNED, next, 0, theirs, count, MPI_UNSIGNED, previous, 0,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < count; i++)
		if (theirs[i] != word(previous, count, i))
			errx(1, "Sendrecv: word %d of %d is wrong", i, count);

	MPI_Allreduce(mine, theirs, count, MPI_UNSIGNED, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < count; i++) {
		unsigned int sum = 0;

		for (int other = 0; other < ranks; other++)
			sum += word(other, count, i);
		if (theirs[i] != sum)
			errx(1, "Allreduce: word %d of %d is wrong", i, count);
	}
}

/* MPI's default error handler ends the job if a call fails. */
int main(int argc, char **argv)
{
	int rank, ranks;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (ranks < 2)
		errx(1, "needs two ranks or more");
	for (int count = 1; count <= MAX_WORDS; count *= 4)
		exchange(rank, ranks, count);
	MPI_Finalize();
	printf("rank %d verified\n", rank);
	return 0;
}
