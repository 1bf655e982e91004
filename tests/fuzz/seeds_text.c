/* Tokenizers and pipelines. In their JSON, ' stands for ". */
#include "io/files.h"
#include "seeds.h"

#define ADDED                                                                                      \
    "'added_tokens':[{'id':1,'content':'<s>','special':true,'normalized':false,'lstrip':true},"    \
    "{'content':'hello','special':false,'normalized':true,'rstrip':true,'single_word':true}],"
#define SPLIT(pattern, behavior)                                                                   \
    "{'type':'Split','pattern':{'Regex':'" pattern "'},'behavior':'" behavior "','invert':false},"
#define METASPACE "{'type':'Metaspace','replacement':'▁','prepend_scheme':'first','split':true}"

static const char *const tokenizers[] = {
    "{" ADDED
    "'normalizer':{'type':'NFC'},'pre_tokenizer':{'type':'Sequence','pretokenizers':[" SPLIT(
        "(?i:s|ll)|[^\\\\r\\\\n\\\\p{L}[0-9]]?\\\\p{L}+|\\\\d{1,3}|\\\\s+(?!\\\\S)|^\\\\u4e2d$",
        "Isolated")
        SPLIT("(?<=a)a*?|\\\\x21",
              "MergedWithNext") "{'type':'Digits','individual_digits':true},{'type':'Punctuation','"
                                "behavior':'Contiguous'},"
                                "{'type':'ByteLevel','add_prefix_space':true,'use_regex':true}]},"
                                "'post_processor':{'type':'RobertaProcessing','sep':['<s>',1],'cls'"
                                ":['<s>',1]},"
                                "'decoder':{'type':'ByteLevel'},'model':{'type':'BPE','ignore_"
                                "merges':true,"
                                "'vocab':{'a':0,'<s>':1,'Ġ':2,'aa':3,'l':4,'ll':5,'Ã':6,'aaaa':7},"
                                "'merges':[['a','a'],['l','l'],['aa','aa']]}}",

    "{" ADDED "'normalizer':{'type':'Sequence','normalizers':[{'type':'Prepend','prepend':'▁'},"
    "{'type':'Replace','pattern':{'String':' '},'content':'▁'}]},"
    "'post_processor':{'type':'TemplateProcessing','single':[{'SpecialToken':{'id':'<s>'}},"
    "{'Sequence':{'id':'A'}}],'special_tokens':{'<s>':{'id':'<s>','ids':[1],'tokens':['<s>']}}},"
    "'decoder':{'type':'Sequence','decoders':[{'type':'Replace','pattern':{'String':'▁'},"
    "'content':' '},{'type':'ByteFallback'},{'type':'Fuse'},"
    "{'type':'Strip','content':' ','start':1,'stop':0}]},"
    "'model':{'type':'BPE','byte_fallback':true,'fuse_unk':true,'unk_token':'<unk>',"
    "'vocab':{'<unk>':0,'<s>':1,'<0xC3>':2,'<0x89>':3,'▁':4,'a':5,'▁a':6,'▁▁':7},"
    "'merges':['▁ a','▁ ▁']}}",

    "{" ADDED "'normalizer':{'type':'Sequence','normalizers':[{'type':'NFKD'},"
    "{'type':'Precompiled','precompiled_charsmap':'DAAAAAAAAQBBDQAAAAAAgHh5AA=='},"
    "{'type':'Replace','pattern':{'Regex':' {2,}'},'content':' '},{'type':'Lowercase'},"
    "{'type':'Strip','strip_left':true,'strip_right':true}]},'pre_tokenizer':{'type':'Sequence',"
    "'pretokenizers':[{'type':'WhitespaceSplit'}," METASPACE "]},'decoder':" METASPACE ","
    "'model':{'type':'Unigram','unk_id':0,'byte_fallback':true,'vocab':[['<unk>',0],['<s>',0.0],"
    "['▁',-2.0],['a',-3.0],['aa',-5.0],['▁A',-4.5],['<0x21>',-9.0]]}}",

    "{" ADDED "'normalizer':{'type':'BertNormalizer','clean_text':true,'lowercase':true,"
    "'handle_chinese_chars':true,'strip_accents':null},'pre_tokenizer':{'type':'BertPreTokenizer'},"
    "'post_processor':{'type':'Sequence','processors':[{'type':'BertProcessing',"
    "'sep':['<s>',1],'cls':['[CLS]',2]}]},'decoder':{'type':'WordPiece','prefix':'##','cleanup':"
    "true},"
    "'model':{'type':'WordPiece','unk_token':'[UNK]','continuing_subword_prefix':'##',"
    "'max_input_chars_per_word':10,'vocab':{'[UNK]':0,'<s>':1,'[CLS]':2,'a':3,'##a':4,',':5}}}",
};

#define FROM(outputs)                                                                              \
    "{'resources':{'net':'model.tgraph','names':'labels.txt','list':'labels.json',"                \
    "'words':['x','y'],'call':null},'stages':[{'name':'a','type':'source','outputs':'" outputs     \
    "'},"
#define STAGE(name, type, inputs, options)                                                         \
    "{'name':'" name "','type':'" type "','inputs':" inputs options "},"
#define SINK(inputs, options) "{'name':'z','type':'sink','inputs':" inputs options "}]}"

/* clang-format off */
static const char *const pipelines[] = {
    FROM("u8[h9,w7,3]")
    STAGE("b", "resize", "'a'", ",'shorter':5,'crop':4,'filter':'bicubic','round_down':true")
    STAGE("c", "normalize", "'b'", ",'mean':[0.4,0.5,0.6],'deviation':0.2,'scale':0.01")
    STAGE("d", "model", "'c'", ",'graph':'net'")
    STAGE("e", "softmax", "'d'", ",'axis':-1")
    STAGE("f", "top_k", "'e'", ",'k':2,'axis':1")
    SINK("['f.1']", ",'labels':'names'"),

    FROM("f32[2,6,7,1]")
    STAGE("b", "resize", "'a'", ",'size':[9,5],'filter':'bilinear'")
    STAGE("c", "crop", "'b'", ",'size':[3,4]")
    STAGE("d", "normalize", "'c'", ",'channels_last':true")
    SINK("'d'", ",'labels':'list'"),

    FROM("f32[n40]")
    STAGE("b", "stft", "'a'", ",'size':8,'hop':3,'window':6,'uncentered':true")
    SINK("['b.0','b.1']", ""),

    FROM("f32[2,40]")
    STAGE("b", "log_mel", "'a'", ",'size':8,'hop':4,'bands':3,'rate':800,'low':1.5,'high':400,"
          "'floor':0.1,'htk':true,'natural_log':true,'drop_last':true")
    SINK("'b'", ""),

    FROM("f32[batch,n3,4], i64[batch,n3]")
    STAGE("b", "pool", "['a.0','a.1']", ",'mode':'mean','axis':1")
    STAGE("c", "pool", "'a'", ",'mode':'max'")
    STAGE("d", "l2_normalize", "'b'", ",'axis':-1")
    SINK("['c','d']", ",'labels':'words'"),

    FROM("i32[]")
    STAGE("b", "callback", "'a'", ",'outputs':'f32[2]','callback':'call'")
    SINK("'b'", ""),
};
/* clang-format on */

static void write_all(const char *target, const char *const *texts, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t size = 0;
        const char *bytes = read_file(arena, write_json("text", texts[i]), &size);
        write_file(seed_path(target), bytes, size);
    }
}

void write_text_seeds(void) {
    write_all("tokenizer", tokenizers, COUNT(tokenizers));
    write_all("pipeline", pipelines, COUNT(pipelines));
}
