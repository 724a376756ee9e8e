//! The EXSLT functions.

use crate::support::check_values;

const SOURCE: &str =
    "<r><n>3</n><n>1</n><m>3</m><n>2</n><s>ab</s><s>abc</s><t>X</t><t><y/></t></r>";

#[test]
fn common() {
    check_values(
        "<x:variable name='f'><a>1</a><a>2</a></x:variable>",
        SOURCE,
        &[
            ("exsl:node-set($f)/a[2]", "<a>2</a>"),
            ("count(exsl:node-set($f) | exsl:node-set($f))", "1"),
            ("count(exsl:node-set(//n))", "3"),
            ("exsl:node-set(5)/self::text()", "5"),
            (
                "concat(exsl:object-type($f), exsl:object-type(/), exsl:object-type(1))",
                "RTFnode-setnumber",
            ),
            (
                "function-available('exsl:node-set') and not(function-available('exsl:none'))",
                "true",
            ),
        ],
    );
}

#[test]
fn math() {
    check_values(
        "",
        SOURCE,
        &[
            (
                "concat(math:min(//n), math:max(//n), math:max(//none), math:min(//n | //s))",
                "13NaNNaN",
            ),
            ("math:highest(//n | //m) | math:lowest(//s)", "<n>3</n><m>3</m>"),
            ("math:abs(-2) + math:sqrt(9) + math:power(2, 10) + math:log(math:exp(0))", "1029"),
            ("math:cos(0) + math:sin(0) + math:tan(0) + math:asin(0) + math:acos(1)", "1"),
            ("math:atan2(1, 1) = math:atan(1)", "true"),
            ("math:constant('PI', 4)", "3.14"),
            ("math:random() >= 0 and 1 > math:random() and math:random() != math:random()", "true"),
        ],
    );
}

#[test]
fn sets() {
    check_values(
        "",
        SOURCE,
        &[
            ("set:difference(//n, //*[. = 3])", "<n>1</n><n>2</n>"),
            ("set:intersection(//n, //*[. = 3])", "<n>3</n>"),
            ("set:distinct(//n | //m)", "<n>3</n><n>1</n><n>2</n>"),
            ("concat(set:has-same-node(//n, //m), set:has-same-node(//n, //*))", "falsetrue"),
            ("set:leading(//n, //n[. != 3])", "<n>3</n>"),
            ("set:trailing(//n, //n[. != 3])", "<n>2</n>"),
            ("concat(count(set:leading(//n, //m)), count(set:trailing(//n, //none)))", "03"),
        ],
    );
}

#[test]
fn strings() {
    check_values(
        "",
        SOURCE,
        &[
            ("str:tokenize(' a-b:é', '-:')", "<token> a</token><token>b</token><token>é</token>"),
            ("count(str:tokenize(' a  b '))", "2"),
            ("str:split('a, b,c', ', ')", "<token>a</token><token>b,c</token>"),
            ("str:split('é1', '')", "<token>é</token><token>1</token>"),
            ("str:replace('a.b.', '.', '..')", "a..b.."),
            ("str:replace('ab abc', //s, //t/node())", "X <y/>"),
            ("str:replace('abc', '', '-')", "a-b-c"),
            ("str:replace('abc', 'b', '')", "ac"),
            ("concat(str:padding(5, 'éb'), str:padding(1), str:padding(2, ''))", "ébébé "),
            ("concat(str:align('é', '...'), str:align('é', '....', 'center'))", "é...é.."),
            ("concat(str:align('é', '...', 'right'), str:align('abcd', '..', 'right'))", "..éab"),
            ("str:concat(//n)", "312"),
            (
                "concat(str:encode-uri('a é/', true()), str:encode-uri('/%', false()))",
                "a%20%C3%A9%2F/%25",
            ),
            ("str:decode-uri('a%20%C3%A9%')", "a é%"),
        ],
    );
}
