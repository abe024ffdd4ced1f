"""Keep an exported header from shadowing a system header once its directory is on the include path."""

# The top-level headers of ISO C, POSIX, glibc, musl, newlib, macOS, Windows, the compilers and Arduino.
_SYSTEM_HEADERS = """
    aio aliases alloca ar arduino argp argz arm_acle arm_neon assert availability block byteswap complex conio corecrt
    cpio cpuid crtdbg crypt ctype db direct dirent dlfcn elf emmintrin endian envlock envz err errno error execinfo
    fastmath fcntl features fenv float fmtmsg fnmatch fstab fts ftw gconv getopt glob grp gshadow iconv ieeefp ifaddrs
    immintrin intrin inttypes io iso646 langinfo lastlog libgen libintl limits link locale malloc math mcheck memory
    mntent monetary mqueue ndbm netdb newlib nl_types nss obstack omp paths picolibc poll printf process pthread pty
    pwd reent regex regexp resolv sal sched search semaphore setjmp sgtty shadow share signal spawn stab stdalign
    stdarg stdatomic stdbit stdbool stdckdint stdcountof stddef stdint stdio stdio_ext stdlib stdnoreturn string
    strings stropts syscall sysexits syslimits syslog tar tchar termio termios tgmath threads time trace ttyent uchar
    ucontext ulimit unctrl unistd unwind util utime utmp utmpx vadefs values varargs vcruntime wait wchar wctype
    windows wordexp xlocale xmmintrin
"""


def avoid_system_header(name: str) -> str:
    """Return the C identifier `name`, with a prefix if NAME.h is a system header. File systems may ignore case."""
    return f"model_{name}" if name.lower() in _SYSTEM_HEADERS.split() else name
