"""The names that a header may define, in C and in C++."""

import re

_KEYWORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
    double dynamic_cast else enum explicit export extern false float for friend goto if inline int long main
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast std struct
    switch template this thread_local throw true try typedef typeid typename typeof typeof_unqual union
    unsigned using virtual void volatile while xor xor_eq
"""
# Patterns, which cover what POSIX and GNU add too. These first ones also take a type's suffix, as in tanhf.
_MATHEMATICS = r"""
    a?(cos|sin|tan)(h|pi)? atan2(pi)? c(a?(cos|sin|tan)h?|abs|arg|exp|imag|log|log10|onj|pow|proj|real|sqrt)
    canonicalize cbrt ceil compoundn copysign drem erfc? exp(2|10)?(m1)? fabs [fd](add|sub|mul|div|fma|sqrt)
    fdim finite floor fma fm(ax|in)(mag|imum(_mag)?(_num)?)? fmod fpclassify frexp u?fromfpx? [lt]?gamma
    [gs]etpayload(sig)? hypot [il]?logb is(finite|inf|nan|(sub)?normal|zero|signaling|canonical|unordered)
    is(greater|less)(equal)? islessgreater iseqsig [jy][01n] ldexp lerp log(2|10)?(p1)? log1p l?l?(rint|round)
    modf nan nearbyint next(after|toward|up|down) pow(n|r|10)? remainder remquo rootn roundeven r?sqrt
    scalb(l?n)? signbit signgam significand sincos totalorder(mag)? trunc
"""
_REST_OF_THE_LIBRARY = r"""
    abort (l|ll|imax)?(abs|div) alloca (aligned_|c|m|re)alloc (asc|c|diff|gm|local|mk|strf)?time assert
    (at_)?quick_exit (at)?exit ato(f|i|l|ll) b(cmp|copy|search|zero) clearerr clock complex errno
    exec[lv][ep]? f(close|eof|error|flush|open|ork|read|ree|reopen|seek|tell|write) f[gs]etpos ffs
    f?(get|put)w?(c|s|char) fe((clear|hold|raise|test)except|[gs]et(env|exceptflag|round)|updateenv) getenv
    r?index linux localeconv isw?(alnum|alpha|ascii|blank|cntrl|x?digit|graph|lower|print|punct|space|upper)
    (long|set)jmp math_errhandling mb(len|stowcs|towc) mem(chr|cmp|c?cpy|move|set) offsetof perror
    v?(f|s|sn)?w?(print|scan)f qsort raise s?rand(om)? remove rename rewind select set(v?buf|locale) signal
    std(err|in|out) system
    (str|wcs)(n?(cat|cmp|cpy|dup|len|casecmp)|r?chr|coll|c?spn|error|pbrk|str|tok|to(d|f|ld|u?ll?)|xfrm)
    tmp(file|nam) tow?(ascii|lower|upper) u(int|long|short) ungetc unix va_(arg|copy|end|list|start)
    wc(stombs|tomb) BUFSIZ EDOM EOF ERANGE FILE INFINITY MAXFLOAT NAN NULL RAND_MAX SNAN[FL]?
    (DBL|EXIT|FLT|FP|HUGE|M|MATH)_[A-Z0-9_]+[fl]?
    (u?int\w*|char\d+|double|float|l?l?div|ptrdiff|s?size|wchar)_t (clock|time)_t
"""
_RESERVED = "|".join(
    [
        r"_\w*|\w*__\w*",
        *_KEYWORDS.split(),
        *(rf"{function}(f|l|f\d+x?)?" for function in _MATHEMATICS.split()),
        *_REST_OF_THE_LIBRARY.split(),
    ]
)


def checked(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"the name must be a string, not {name!r}")
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(
            f"{name!r} is not a C identifier: use ASCII letters, digits and _, and begin with a letter"
        )
    if re.fullmatch(_RESERVED, name):
        raise ValueError(f"{name!r} is reserved in C or C++: choose another name, such as {usable(name)!r}")
    return name


def usable(text: str) -> str:
    """The nearest name that `checked` accepts."""
    name = "_".join(re.findall("[A-Za-z0-9]+", text)) or "activation"
    return f"nonlin_{name}" if name[0].isdigit() or re.fullmatch(_RESERVED, name) else name
