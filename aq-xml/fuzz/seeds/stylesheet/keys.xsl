<x:key name="k" match="b" use="@id"/><x:param name="g"><y>1</y></x:param><x:decimal-format name="d" digit="!"/>
<x:template match="/"><x:for-each select="key('k', //@id)|e:node-set($g)/*|id('i')"><x:sort select="." lang="sv" order="descending"/><x:sort data-type="number"/>
<p:r i="{generate-id(current())}" f="{format-number(@p:n, '#,##0.0#%;(#)')}"><x:number level="multiple" format="01-α" grouping-size="2" grouping-separator=","/></p:r></x:for-each></x:template>
