//! Shares a batch among tenants.

use crate::limits::MAX_BATCH_JOBS;

/// What each tenant may add in the first round, if its first job is no larger. It doubles with each round, so
/// that a tenant's jobs stay in long runs, which compress better.
const FIRST_SHARE_BYTES: usize = 4 << 10;
const FIRST_SHARE_JOBS: usize = 32;

/// Takes from each queue in turn until a batch is full. A queue gives its jobs in order, each with its size.
/// Compression may end the batch early, so the first queue is the surest to be served.
pub fn take_turns<T>(
    queues: impl Iterator<Item = impl Iterator<Item = (T, usize)>>,
    mut room: usize,
) -> Vec<T> {
    let mut queues: Vec<_> = queues.map(Iterator::peekable).collect();
    let (mut taken, mut shares) = (Vec::new(), 1);
    while !queues.is_empty() && taken.len() < MAX_BATCH_JOBS {
        queues.retain_mut(|queue| {
            let most_jobs = MAX_BATCH_JOBS.min(taken.len() + shares * FIRST_SHARE_JOBS);
            let mut bytes = 0;
            while taken.len() < most_jobs && bytes < shares * FIRST_SHARE_BYTES {
                let Some((job, size)) = queue.next_if(|(_, size)| *size <= room) else {
                    return false;
                };
                taken.push(job);
                (bytes, room) = (bytes + size, room - size);
            }
            true
        });
        shares *= 2;
    }
    taken
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::MAX_BATCH_BYTES;

    fn taken(queues: &[(usize, usize)]) -> Vec<usize> {
        let queue = |(name, (jobs, size)): (usize, &(usize, usize))| {
            std::iter::repeat_n((name, *size), *jobs)
        };
        take_turns(queues.iter().enumerate().map(queue), MAX_BATCH_BYTES)
    }

    #[test]
    fn a_lone_job_comes_near_the_front_and_a_flood_has_all_the_rest() {
        let batch = taken(&[(100_000, 100), (1, 100)]);
        assert_eq!(batch.iter().position(|tenant| *tenant == 1), Some(FIRST_SHARE_JOBS));
        assert_eq!(batch.len(), MAX_BATCH_JOBS);
    }

    #[test]
    fn two_floods_share_a_batch_that_is_no_larger_than_the_limit() {
        let batch = taken(&[(100, 200_000), (100, 200_000)]);
        assert_eq!(batch.len(), MAX_BATCH_BYTES / 200_000);
        assert_eq!(batch.iter().sum::<usize>(), batch.len() / 2);
    }
}
