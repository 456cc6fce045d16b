//! How many cores the process may use: its affinity mask, within its cgroup's CPU quota.
//!
//! `std::thread::available_parallelism` gives the same count, but aborts if it cannot allocate.

use std::ffi::CStr;
use std::fmt::Arguments;
use std::io::Write;

/// Room for a path, or for the list of a process's cgroups.
const TEXT_BYTES: usize = 4096;

pub fn available() -> usize {
    let mut buffer = [0; TEXT_BYTES];
    let groups = read(format_args!("/proc/self/cgroup"), &mut buffer).unwrap_or_default();
    quota("/sys/fs/cgroup", groups).unwrap_or(usize::MAX).min(affinity()).max(1)
}

fn affinity() -> usize {
    // For 8,192 CPUs, the most that Linux supports.
    let mut mask = [0u64; 128];
    // SAFETY: the size is the mask's.
    if unsafe { libc::sched_getaffinity(0, size_of_val(&mask), mask.as_mut_ptr().cast()) } == 0 {
        return mask.iter().map(|word| word.count_ones() as usize).sum();
    }
    // SAFETY: it takes no pointer.
    unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) }.max(1) as usize
}

/// The fewest whole cores that any of the groups or their ancestors allows. A file that cannot be read sets no limit.
fn quota(root: &str, groups: &str) -> Option<usize> {
    let of_line = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let ancestors = path.match_indices('/').map(|(end, _)| &path[..end]).chain([path]);
        if controllers.is_empty() {
            ancestors.filter_map(|group| quota_v2(format_args!("{root}{group}"))).min()
        } else if controllers.split(',').any(|controller| controller == "cpu") {
            ancestors.filter_map(|group| quota_v1(format_args!("{root}/cpu{group}"))).min()
        } else {
            None
        }
    };
    groups.lines().filter_map(of_line).min()
}

/// No limit is spelled "max".
fn quota_v2(folder: Arguments) -> Option<usize> {
    let mut buffer = [0; 64];
    let (quota, period) = read(format_args!("{folder}/cpu.max"), &mut buffer)?.split_once(' ')?;
    quota.parse::<usize>().ok()?.checked_div(period.parse().ok()?)
}

/// No limit is spelled "-1".
fn quota_v1(folder: Arguments) -> Option<usize> {
    let number = |name| read(format_args!("{folder}/cpu.cfs_{name}_us"), &mut [0; 64])?.parse::<usize>().ok();
    number("quota")?.checked_div(number("period")?)
}

/// As much of a file's text as fits.
fn read<'a>(path: Arguments, buffer: &'a mut [u8]) -> Option<&'a str> {
    let mut name = [0; TEXT_BYTES];
    write!(&mut name[..], "{path}\0").ok()?;
    let name = CStr::from_bytes_until_nul(&name).ok()?;
    // SAFETY: the name is a C string, the length is the buffer's, and the descriptor is this function's own.
    let length = unsafe {
        let file = libc::open(name.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
        if file < 0 {
            return None;
        }
        let length = libc::read(file, buffer.as_mut_ptr().cast(), buffer.len());
        libc::close(file);
        length
    };
    str::from_utf8(&buffer[..usize::try_from(length).ok()?]).ok().map(str::trim_end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn the_tightest_quota_of_either_version_counts() {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [
            ("pod/cpu.max", "350000 100000\n"),
            ("pod/app/cpu.max", "max 100000\n"),
            ("cpu/cpu.cfs_quota_us", "200000\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
            ("cpu/free/cpu.cfs_quota_us", "-1\n"),
        ] {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let of = |groups| quota(root.path().to_str().unwrap(), groups);
        assert_eq!(of("0::/pod/app"), Some(3));
        assert_eq!(of("3:cpuset:/\n2:cpu,cpuacct:/free\n0::/"), Some(2));
        // A container's own group is mounted as the root.
        assert_eq!(of("2:cpu:/docker/absent"), Some(2));
        assert_eq!(of("3:cpuset:/\n0::/absent"), None);
        assert_eq!(of(""), None);
    }
}
