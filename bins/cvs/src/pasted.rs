//! Command lines as they come when pasted from CVS's web pages.

use std::ffi::OsString;

/// Drops no-break spaces around words, and closes the gap in `--config_file DIRECTORY/ NAME.json`.
pub fn mend(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut mended = Vec::<OsString>::new();
    for word in words {
        let Some(text) = word.to_str().filter(|text| !text.is_empty()) else {
            mended.push(word);
            continue;
        };
        match (&mut mended[..], text.trim_matches('\u{a0}')) {
            (_, "") => {}
            ([.., flag, path], name)
                if flag == "--config_file"
                    && path.as_encoded_bytes().ends_with(b"/")
                    && name.ends_with(".json") =>
            {
                path.push(name)
            }
            (_, text) => mended.push(text.into()),
        }
    }
    mended
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_slips_of_a_web_page_are_mended() {
        let pasted = "a.json\u{a0}|\u{a0}|--config_file|in/|b.json|--out|run/|c.json|--note||x\u{a0}y ";
        let mended = super::mend(pasted.split('|').map(Into::into));
        assert_eq!(
            mended,
            ["a.json", "--config_file", "in/b.json", "--out", "run/", "c.json", "--note", "", "x\u{a0}y "]
        );
    }
}
