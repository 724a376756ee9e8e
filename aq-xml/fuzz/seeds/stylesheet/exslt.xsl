<x:template match="a"><x:variable name="v" select="s:tokenize(., ' ')"/><x:copy-of select="s:replace(., $v, @*)|s:split('é,b', '')|t:leading(*, b[2])|m:highest(t:distinct(*))"/>
<x:if test="function-available('m:abs')"><x:value-of select="concat(s:align('é', s:padding(5, 'ab'), 'center'), s:decode-uri(s:encode-uri(., 1)), m:constant('PI', 4), unparsed-entity-uri('u'))"/></x:if></x:template>
