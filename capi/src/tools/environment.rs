//! Reads variables with defaults, and reports them under `GASNET_VERBOSEENV`.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_int};
use std::sync::{Mutex, PoisonError};

use super::basics::{is_on, parse_yes_no, rank, say, text, variable};
use super::failure::fatal;
use super::numbers::{parse_int, parse_real, show};

fn read<T>(
    name: &str,
    default: T,
    accepts: &str,
    parse: impl Fn(&str) -> Option<T>,
    shown: impl Fn(&T) -> String,
) -> T {
    let given = variable(name).map(|value| {
        parse(&value).unwrap_or_else(|| fatal(format_args!("BAD_SETTING: {name} is {value:?}, but must be {accepts}")))
    });
    let is_default = given.is_none();
    let value = given.unwrap_or(default);
    display(name, &shown(&value), is_default);
    value
}

fn display(name: &str, value: &str, is_default: bool) {
    static SHOWN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if gasnett_verboseenv() != 0 && SHOWN.lock().unwrap_or_else(PoisonError::into_inner).insert(name.into()) {
        say(format_args!("{name} = {value}{}", if is_default { " (default)" } else { "" }));
    }
}

#[unsafe(no_mangle)]
extern "C" fn gasnett_verboseenv() -> c_int {
    (is_on("GASNET_VERBOSEENV") && rank().unwrap_or(0) == 0).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_getenv(name: *const c_char) -> *mut c_char {
    // SAFETY: the caller gives a C string or null.
    if name.is_null() { std::ptr::null_mut() } else { unsafe { libc::getenv(name) } }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_setenv(name: *const c_char, value: *const c_char) {
    // SAFETY: the caller gives C strings or null, and keeps its other threads from the environment as for `setenv`.
    unsafe {
        if name.is_null() || value.is_null() || libc::setenv(name, value, 1) != 0 {
            fatal(format_args!("gasnett_setenv cannot set {:?}", text(name)));
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_unsetenv(name: *const c_char) {
    // SAFETY: as for `gasnett_setenv`.
    unsafe {
        if name.is_null() || libc::unsetenv(name) != 0 {
            fatal(format_args!("gasnett_unsetenv cannot unset {:?}", text(name)));
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_getenv_withdefault(name: *const c_char, default: *const c_char) -> *const c_char {
    // SAFETY: the caller gives C strings or null, and so does `getenv`.
    unsafe {
        let given = gasnett_getenv(name).cast_const();
        let is_default = text(given).is_empty();
        let value = if is_default { default } else { given };
        display(&text(name), &text(value), is_default);
        value
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_getenv_yesno_withdefault(name: *const c_char, default: c_int) -> c_int {
    let shown = |&yes: &bool| if yes { "YES".into() } else { "NO".into() };
    // SAFETY: the caller gives a C string.
    read(&unsafe { text(name) }, default != 0, "yes or no", parse_yes_no, shown).into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_getenv_int_withdefault(name: *const c_char, default: i64, unit: u64) -> i64 {
    // Clients read switches such as GASNET_FREEZE_ON_ERROR as numbers too.
    let switch = |value: &str| parse_yes_no(value).filter(|_| unit == 0 && value.starts_with(char::is_alphabetic));
    let parse = |value: &str| parse_int(value, unit).or(switch(value).map(i64::from));
    // SAFETY: the caller gives a C string.
    read(&unsafe { text(name) }, default, accepted(unit), parse, |&value| show(value, unit != 0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_getenv_dbl_withdefault(name: *const c_char, default: f64) -> f64 {
    // SAFETY: the caller gives a C string.
    read(&unsafe { text(name) }, default, "a number such as 1.5 or 3/8", parse_real, f64::to_string)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_parse_int(number: *const c_char, unit: u64) -> i64 {
    // SAFETY: the caller gives a C string.
    let number = unsafe { text(number) };
    parse_int(&number, unit).unwrap_or_else(|| fatal(format_args!("{number:?} is not {}", accepted(unit))))
}

fn accepted(unit: u64) -> &'static str {
    if unit == 0 { "a whole number" } else { "a size such as 512MB or 1.5GB" }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_envstr_display(name: *const c_char, value: *const c_char, is_default: c_int) {
    // SAFETY: the caller gives C strings or null.
    unsafe { display(&text(name), &text(value), is_default != 0) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_envint_display(name: *const c_char, value: i64, is_default: c_int, is_size: c_int) {
    // SAFETY: the caller gives a C string.
    display(&unsafe { text(name) }, &show(value, is_size != 0), is_default != 0);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gasnett_envdbl_display(name: *const c_char, value: f64, is_default: c_int) {
    // SAFETY: the caller gives a C string.
    display(&unsafe { text(name) }, &value.to_string(), is_default != 0);
}
