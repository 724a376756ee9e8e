//! `format-number()` and `xsl:number`.

use aq_xml::ErrorKind;

use crate::support::{assert_fails, check_bodies, check_values, root, try_run};

#[test]
fn format_number_follows_its_picture() {
    let formats = "<x:decimal-format name='de' decimal-separator=',' grouping-separator='.' \
        minus-sign='−' NaN='-' infinity='∞'/><x:decimal-format name='ar' zero-digit='٠' digit='!'/>";
    check_values(
        formats,
        "<r/>",
        &[
            ("format-number(1234567.891, '#,##0.00')", "1,234,567.89"),
            ("format-number(1234567, '#,##,####')", "123,4567"),
            ("format-number(7, '0,000')", "0,007"),
            ("format-number(-5.5, '#.00;(#)')", "(5.50)"),
            ("format-number(-5, '$#;#-')", "5-"),
            ("format-number(-5, '$#')", "-$5"),
            ("format-number(-5, '#;#')", "-5"),
            ("format-number(-1 div 0, '#;(#)')", "(Infinity)"),
            ("format-number(0.256, '#.#%')", "25.6%"),
            ("format-number(0.256, '#‰')", "256‰"),
            ("format-number(0.125, '0.00')", "0.12"),
            ("format-number(0.375, '0.00')", "0.38"),
            ("format-number(1.005, '0.00')", "1.00"),
            ("format-number(999.999, '#,##0.00')", "1,000.00"),
            ("format-number(0.004, '0.000')", "0.004"),
            ("format-number(0.5, '#.00')", ".50"),
            ("format-number(0.5, '#.##')", "0.5"),
            ("format-number(0, '#')", "0"),
            ("format-number(3, '#.')", "3."),
            ("format-number(0.1, '0.00000000000000000000')", "0.10000000000000000000"),
            ("format-number(100000000000 * 1000000000000, '#')", "100000000000000000000000"),
            ("format-number(5, &quot;'#'0 o''clock&quot;)", "#5 o'clock"),
            ("format-number(-1234.5, '#.##0,00', 'de')", "−1.234,50"),
            ("format-number('x', '#', concat('d', 'e'))", "-"),
            ("format-number(12, '!٠٠٠', 'ar')", "٠١٢"),
        ],
    );
}

#[test]
fn a_bad_picture_is_an_error() {
    for (arguments, cause) in [
        ("'0#'", "optional digit"),
        ("'#.#0'", "optional digit"),
        ("'#.#.#'", "separator after"),
        ("'#;#;#'", "more than one pattern separator"),
        ("'0 0'", "text between"),
        ("'#', 'none'", "no decimal format named `none`"),
    ] {
        let body = format!("<x:value-of select=\"format-number(1, {arguments})\"/>");
        assert_fails(try_run(&root(&body), "<r/>"), ErrorKind::Evaluation, cause);
    }
}

#[test]
fn numbers_are_written_in_the_sequence_asked_for() {
    for (attributes, expected) in [
        ("value='2.5'", "3"),
        ("value='7' format='[001]'", "[007]"),
        ("value='28' format='A'", "AB"),
        ("value='702' format='a'", "zz"),
        ("value='1994' format='I'", "MCMXCIV"),
        ("value='2' format='i' letter-value='alphabetic'", "j"),
        ("value='27' format='a' lang='sv'", "å"),
        ("value='0' format='i'", "0"),
        ("value='-3' format='a'", "-3"),
        ("value='0 div 0'", "NaN"),
        ("value='1234567' grouping-separator=' ' grouping-size='3'", "1 234 567"),
        ("value='1234' grouping-size='3'", "1234"),
        ("value='12' format='๐๐๑'", "๐๑๒"),
        ("value='3' format='ア'", "ウ"),
        ("value='3' format='イ'", "ハ"),
        ("value='6' format='Α'", "Ζ"),
        ("value='16' format='α' letter-value='traditional'", "ιϛ"),
        ("value='15' format='א' letter-value='traditional'", "טו"),
        ("value='5' format='unknown.'", "5."),
        ("value='5' format=''", "5"),
    ] {
        check_bodies("", "<r/>", &[(&format!("<x:number {attributes}/>"), expected)]);
    }
}

#[test]
fn nodes_are_numbered_the_same_in_any_order() {
    let source = "<r><c><n/><s><n/><n/></s></c><c><s/><s><n/></s></c></r>";
    for (attributes, expected) in [
        ("", ["1", "1", "2", "1"]),
        ("level='any'", ["1", "2", "3", "4"]),
        ("level='any' from='c'", ["1", "2", "3", "1"]),
        ("level='any' count='s'", ["0", "1", "1", "3"]),
        ("count='s' format='(1)'", ["", "(1)", "(1)", "(2)"]),
        ("level='multiple' count='c|s|n' format='A-1'", ["A-1", "A-2-1", "A-2-2", "B-2-1"]),
        ("level='multiple' count='*' from='c'", ["1", "2.1", "2.2", "2.1"]),
        ("level='any' count='*[name() = $parent]'", ["1", "1", "1", "3"]),
    ] {
        let body = |order: &str| {
            format!(
                "<x:for-each select='//n'><x:sort select='position()' order='{order}'/>\
                 <x:variable name='parent' select='name(..)'/><x:number {attributes}/>;</x:for-each>"
            )
        };
        let reversed: Vec<_> = expected.into_iter().rev().collect();
        check_bodies(
            "",
            source,
            &[
                (&body("ascending"), &(expected.join(";") + ";")),
                (&body("descending"), &(reversed.join(";") + ";")),
            ],
        );
    }
}
