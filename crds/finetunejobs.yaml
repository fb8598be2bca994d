# Generated from crds/finetune_api by `make generate`; do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: finetunejobs.finetune.dev
spec:
  group: finetune.dev
  scope: Namespaced
  names:
    kind: FineTuneJob
    plural: finetunejobs
    singular: finetunejob
    shortNames:
    - ftj
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Progress
      type: string
      jsonPath: .status.display.progress
    - name: Loss
      type: string
      jsonPath: .status.display.loss
    - name: ETA
      type: string
      jsonPath: .status.display.eta
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Score
      type: string
      jsonPath: .status.display.score
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: Fine-tunes a language model.
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: What to train, how and when.
            properties:
              model:
                description: The model to start from.
                properties:
                  uri:
                    description: 'Where the model is: on the Hugging Face Hub (hf://org/name), in a folder that transformers
                      can load (such as pvc://claim/path or s3://bucket/path), or the full or merged model of another FineTuneJob
                      (job://name), for which this job waits.'
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: '''%s is none of hf://org/name, job://name, https://, pvc://claim/path, s3://, gs://
                        or az://bucket/path, yt://proxy//path, /path and ./path''.format([self])'
                      rule: self.matches('^(hf://[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*/?|job://[a-z0-9]([-a-z0-9.]*[a-z0-9])?|https://[^/
                        ]+/.*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?|(s3|gs|az)://[A-Za-z0-9][-A-Za-z0-9_.]*(/.*)?|yt://[A-Za-z0-9][-A-Za-z0-9_.]*(:[0-9]+)?//.+|[.]{0,2}/.*)$')
                    - messageExpression: '''%s climbs out with ..; give the path itself''.format([self])'
                      rule: '!self.matches(''://(.*/)?[.][.](/|$)'')'
                  revision:
                    description: 'A branch, tag or commit on the Hugging Face Hub. A run keeps the commit that it began with.
                      Default: main.'
                    maxLength: 256
                    minLength: 1
                    type: string
                  quantization:
                    description: 'Load the frozen weights in fewer bits to save memory, with bitsandbytes (QLoRA). Needs spec.lora.
                      Default: none.'
                    enum:
                    - none
                    - 4bit
                    - 8bit
                    type: string
                  trustRemoteCode:
                    description: 'Run the Python code that comes with the model, in the job''s pods. Default: false.'
                    type: boolean
                required:
                - uri
                type: object
                x-kubernetes-validations:
                - message: revision applies to an hf:// uri alone; remove it
                  rule: '!has(self.revision) || self.revision == ''main'' || self.uri.startsWith(''hf://'')'
              tokenizer:
                properties:
                  chatTemplate:
                    maxLength: 65536
                    minLength: 1
                    type: string
                    description: A Jinja chat template, in place of the tokenizer's own.
                  chatTemplateFrom:
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: '''%s is none of hf://org/name, job://name, https://, pvc://claim/path, s3://, gs://
                        or az://bucket/path, yt://proxy//path, /path and ./path''.format([self])'
                      rule: self.matches('^(hf://[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*/?|job://[a-z0-9]([-a-z0-9.]*[a-z0-9])?|https://[^/
                        ]+/.*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?|(s3|gs|az)://[A-Za-z0-9][-A-Za-z0-9_.]*(/.*)?|yt://[A-Za-z0-9][-A-Za-z0-9_.]*(:[0-9]+)?//.+|[.]{0,2}/.*)$')
                    - messageExpression: '''%s climbs out with ..; give the path itself''.format([self])'
                      rule: '!self.matches(''://(.*/)?[.][.](/|$)'')'
                    description: Another model, in any form that model.uri takes, whose chat template is used, with its special
                      tokens and its end token. It suits a base model that has no template.
                  addTokens:
                    description: Tokens to add to the vocabulary. With lora, the embeddings then train and are saved in the
                      adapter.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 4096
                    type: array
                  specialTokens:
                    properties:
                      eos:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The token that ends a text or a turn.
                      pad:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The padding token. Unless set, the tokenizer's own, else its end token.
                      bos:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The token that begins a text.
                    type: object
                    description: Special tokens, in place of the tokenizer's own. One that the vocabulary lacks is added.
                type: object
                x-kubernetes-validations:
                - message: chatTemplate and chatTemplateFrom are both set; keep one
                  rule: '!(has(self.chatTemplate) && has(self.chatTemplateFrom))'
                description: Changes to the model's tokenizer.
              dataset:
                description: The rows to train on.
                properties:
                  subset:
                    maxLength: 256
                    minLength: 1
                    type: string
                    description: Which subset (configuration) of a data set on the Hugging Face Hub to read.
                  revision:
                    description: 'A branch, tag or commit of a data set on the Hugging Face Hub. Default: main.'
                    maxLength: 256
                    minLength: 1
                    type: string
                  split:
                    description: 'The split to read, which may be sliced: train[:1000], train[10%:]. A file or a glob is one
                      split, named train. In a folder, each file''s name tells its split, as in test.jsonl. Default: train.'
                    maxLength: 256
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: '''%s is no split; write it like train, train[:1000], train[10%%:] or train[:100]+test''.format([self])'
                      rule: self.matches('^[A-Za-z0-9_]+([.][A-Za-z0-9_]+)*(\\[(-?[0-9_]+%?)?:(-?[0-9_]+%?)?\\])?( *[+] *[A-Za-z0-9_]+([.][A-Za-z0-9_]+)*(\\[(-?[0-9_]+%?)?:(-?[0-9_]+%?)?\\])?)*$')
                  format:
                    description: 'The kind of row. auto detects it from the first row''s columns. Method dpo reads preference
                      rows, and grpo and distill read prompt rows. Default: auto.'
                    enum:
                    - auto
                    - chat
                    - promptCompletion
                    - text
                    - alpaca
                    - preference
                    - prompt
                    type: string
                  columns:
                    properties:
                      text:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with a plain text, all of which is learned.
                      messages:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: 'The column with a conversation: a list of {role, content}, or ShareGPT''s {from, value}.'
                      tools:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with the JSON schemas of the tools that a conversation may call.
                      system:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with a system prompt.
                      prompt:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: 'The column with the prompt: a text, or a list of messages.'
                      completion:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with the answer to the prompt.
                      instruction:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with the task of a row in Alpaca's format (instruction, input, output).
                      input:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with a context, such as a passage, which is put after the instruction or the
                          prompt.
                      output:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with the answer of a row in Alpaca's format (instruction, input, output).
                      chosen:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with the better answer of a preference pair. Method sft learns this one alone.
                      rejected:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column with the worse answer of a preference pair, for method dpo.
                      label:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The column that says whether the answer is good, with true or false. Method kto learns
                          from both kinds, and sft drops the bad.
                      images:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: 'The column with a row''s images: paths relative to the row''s file, URIs, data: URLs,
                          or bytes.'
                    type: object
                    description: 'Which of your columns holds what, where their names are not the usual ones: {prompt: ticket,
                      completion: reply}.'
                  derive:
                    description: 'New columns, each made by a Jinja template from the row''s own: {prompt: "{{ subject }}:
                      {{ body }}"}.'
                    maxProperties: 32
                    type: object
                    additionalProperties:
                      maxLength: 8192
                      minLength: 1
                      type: string
                  uri:
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: '''%s is none of hf://org/name, hf://datasets/org/name/path, configmap://name/key,
                        https://, pvc://claim/path, s3://, gs:// or az://bucket/path, yt://proxy//path, /path and ./path''.format([self])'
                      rule: self.matches('^(hf://[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*/?|hf://datasets/[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*(/.*)?|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[-A-Za-z0-9_.]+|https://[^/
                        ]+/.*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?|(s3|gs|az)://[A-Za-z0-9][-A-Za-z0-9_.]*(/.*)?|yt://[A-Za-z0-9][-A-Za-z0-9_.]*(:[0-9]+)?//.+|[.]{0,2}/.*)$')
                    - messageExpression: '''%s climbs out with ..; give the path itself''.format([self])'
                      rule: '!self.matches(''://(.*/)?[.][.](/|$)'')'
                    description: 'Where the rows are: a data set on the Hugging Face Hub (hf://org/name), a YTsaurus table,
                      or a file, folder or glob, such as hf://datasets/org/name/path, pvc://claim/path, s3://bucket/path or
                      configmap://name/key.'
                  sources:
                    items:
                      description: One data set or file, with how it is read and how much of it an epoch takes.
                      properties:
                        subset:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: Which subset (configuration) of a data set on the Hugging Face Hub to read.
                        revision:
                          description: 'A branch, tag or commit of a data set on the Hugging Face Hub. Default: main.'
                          maxLength: 256
                          minLength: 1
                          type: string
                        split:
                          description: 'The split to read, which may be sliced: train[:1000], train[10%:]. A file or a glob
                            is one split, named train. In a folder, each file''s name tells its split, as in test.jsonl. Default:
                            train.'
                          maxLength: 256
                          type: string
                          x-kubernetes-validations:
                          - messageExpression: '''%s is no split; write it like train, train[:1000], train[10%%:] or train[:100]+test''.format([self])'
                            rule: self.matches('^[A-Za-z0-9_]+([.][A-Za-z0-9_]+)*(\\[(-?[0-9_]+%?)?:(-?[0-9_]+%?)?\\])?( *[+]
                              *[A-Za-z0-9_]+([.][A-Za-z0-9_]+)*(\\[(-?[0-9_]+%?)?:(-?[0-9_]+%?)?\\])?)*$')
                        format:
                          description: 'The kind of row. auto detects it from the first row''s columns. Method dpo reads preference
                            rows, and grpo and distill read prompt rows. Default: auto.'
                          enum:
                          - auto
                          - chat
                          - promptCompletion
                          - text
                          - alpaca
                          - preference
                          - prompt
                          type: string
                        columns:
                          properties:
                            text:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: The column with a plain text, all of which is learned.
                            messages:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: 'The column with a conversation: a list of {role, content}, or ShareGPT''s {from,
                                value}.'
                            tools:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: The column with the JSON schemas of the tools that a conversation may call.
                            system:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: The column with a system prompt.
                            prompt:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: 'The column with the prompt: a text, or a list of messages.'
                            completion:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: The column with the answer to the prompt.
                            instruction:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: The column with the task of a row in Alpaca's format (instruction, input, output).
                            input:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: The column with a context, such as a passage, which is put after the instruction
                                or the prompt.
                            output:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: The column with the answer of a row in Alpaca's format (instruction, input, output).
                            chosen:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: The column with the better answer of a preference pair. Method sft learns this
                                one alone.
                            rejected:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: The column with the worse answer of a preference pair, for method dpo.
                            label:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: The column that says whether the answer is good, with true or false. Method kto
                                learns from both kinds, and sft drops the bad.
                            images:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: 'The column with a row''s images: paths relative to the row''s file, URIs, data:
                                URLs, or bytes.'
                          type: object
                          description: 'Which of your columns holds what, where their names are not the usual ones: {prompt:
                            ticket, completion: reply}.'
                        derive:
                          description: 'New columns, each made by a Jinja template from the row''s own: {prompt: "{{ subject
                            }}: {{ body }}"}.'
                          maxProperties: 32
                          type: object
                          additionalProperties:
                            maxLength: 8192
                            minLength: 1
                            type: string
                        uri:
                          description: 'Where the rows are: a data set on the Hugging Face Hub (hf://org/name), a YTsaurus
                            table, or a file, folder or glob, such as hf://datasets/org/name/path, pvc://claim/path, s3://bucket/path
                            or configmap://name/key.'
                          maxLength: 1024
                          type: string
                          x-kubernetes-validations:
                          - messageExpression: '''%s is none of hf://org/name, hf://datasets/org/name/path, configmap://name/key,
                              https://, pvc://claim/path, s3://, gs:// or az://bucket/path, yt://proxy//path, /path and ./path''.format([self])'
                            rule: self.matches('^(hf://[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*/?|hf://datasets/[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*(/.*)?|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[-A-Za-z0-9_.]+|https://[^/
                              ]+/.*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?|(s3|gs|az)://[A-Za-z0-9][-A-Za-z0-9_.]*(/.*)?|yt://[A-Za-z0-9][-A-Za-z0-9_.]*(:[0-9]+)?//.+|[.]{0,2}/.*)$')
                          - messageExpression: '''%s climbs out with ..; give the path itself''.format([self])'
                            rule: '!self.matches(''://(.*/)?[.][.](/|$)'')'
                        weight:
                          description: 'How much of this source an epoch takes. 0.5 is half of its rows, and the other half
                            in the next epoch; 2 is each row twice. Default: 1.'
                          exclusiveMinimum: true
                          maximum: 100
                          type: number
                          minimum: 0
                      required:
                      - uri
                      type: object
                      x-kubernetes-validations:
                      - message: subset and revision apply to an hf:// uri alone; remove them
                        rule: '!has(self.uri) || self.uri.startsWith(''hf://'') || (!has(self.subset) && (!has(self.revision)
                          || self.revision == ''main''))'
                    maxItems: 32
                    minItems: 1
                    type: array
                    description: Several data sets or files to train on, in place of dataset.uri. Their rows are shuffled
                      together.
                  eval:
                    properties:
                      uri:
                        maxLength: 1024
                        type: string
                        x-kubernetes-validations:
                        - messageExpression: '''%s is none of hf://org/name, hf://datasets/org/name/path, configmap://name/key,
                            https://, pvc://claim/path, s3://, gs:// or az://bucket/path, yt://proxy//path, /path and ./path''.format([self])'
                          rule: self.matches('^(hf://[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*/?|hf://datasets/[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*(/.*)?|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[-A-Za-z0-9_.]+|https://[^/
                            ]+/.*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?|(s3|gs|az)://[A-Za-z0-9][-A-Za-z0-9_.]*(/.*)?|yt://[A-Za-z0-9][-A-Za-z0-9_.]*(:[0-9]+)?//.+|[.]{0,2}/.*)$')
                        - messageExpression: '''%s climbs out with ..; give the path itself''.format([self])'
                          rule: '!self.matches(''://(.*/)?[.][.](/|$)'')'
                        description: The data set or file with the evaluation rows, in any form that dataset.uri takes. Unless
                          set, that of each training source.
                      subset:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The subset of a Hub data set that has the evaluation rows. Unless set, dataset.subset.
                      revision:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The branch, tag or commit of a Hub data set that has the evaluation rows. Unless set,
                          dataset.revision.
                      split:
                        maxLength: 256
                        type: string
                        x-kubernetes-validations:
                        - messageExpression: '''%s is no split; write it like train, train[:1000], train[10%%:] or train[:100]+test''.format([self])'
                          rule: self.matches('^[A-Za-z0-9_]+([.][A-Za-z0-9_]+)*(\\[(-?[0-9_]+%?)?:(-?[0-9_]+%?)?\\])?( *[+]
                            *[A-Za-z0-9_]+([.][A-Za-z0-9_]+)*(\\[(-?[0-9_]+%?)?:(-?[0-9_]+%?)?\\])?)*$')
                        description: The split that has the evaluation rows, such as test or test[:500]. Unless set, the same
                          as dataset.split.
                      format:
                        enum:
                        - auto
                        - chat
                        - promptCompletion
                        - text
                        - alpaca
                        - preference
                        - prompt
                        type: string
                        description: The kind of the evaluation rows. Unless set, dataset.format.
                      columns:
                        properties:
                          text:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: The column with a plain text, all of which is learned.
                          messages:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: 'The column with a conversation: a list of {role, content}, or ShareGPT''s {from,
                              value}.'
                          tools:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: The column with the JSON schemas of the tools that a conversation may call.
                          system:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: The column with a system prompt.
                          prompt:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: 'The column with the prompt: a text, or a list of messages.'
                          completion:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: The column with the answer to the prompt.
                          instruction:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: The column with the task of a row in Alpaca's format (instruction, input, output).
                          input:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: The column with a context, such as a passage, which is put after the instruction
                              or the prompt.
                          output:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: The column with the answer of a row in Alpaca's format (instruction, input, output).
                          chosen:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: The column with the better answer of a preference pair. Method sft learns this one
                              alone.
                          rejected:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: The column with the worse answer of a preference pair, for method dpo.
                          label:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: The column that says whether the answer is good, with true or false. Method kto learns
                              from both kinds, and sft drops the bad.
                          images:
                            maxLength: 256
                            minLength: 1
                            type: string
                            description: 'The column with a row''s images: paths relative to the row''s file, URIs, data:
                              URLs, or bytes.'
                        type: object
                        description: Which column of the evaluation rows holds what. Unless set, dataset.columns.
                      derive:
                        maxProperties: 32
                        type: object
                        description: New columns of the evaluation rows, each made by a Jinja template. Unless set, dataset.derive.
                        additionalProperties:
                          maxLength: 8192
                          minLength: 1
                          type: string
                      rows:
                        exclusiveMaximum: true
                        minimum: 1
                        type: integer
                        description: Hold out this many of the training rows for evaluation, or as near to it as whole groups
                          of rows allow. They are chosen by their content and training.seed.
                        maximum: 2147483648
                      fraction:
                        exclusiveMaximum: true
                        exclusiveMinimum: true
                        type: number
                        description: Hold out about this fraction of the training rows for evaluation, such as 0.1. They are
                          chosen by their content and training.seed, so a row stays on its side as the data grows.
                        minimum: 0
                        maximum: 1
                      groupBy:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: A column, derived or not, such as a thread's or a customer's ID. Rows with the same value
                          in it are never on both sides of the split.
                      overlap:
                        enum:
                        - remove
                        - keep
                        type: string
                        description: 'What becomes of a training row whose prompt is a copy or a near copy of a held-out one.
                          remove, the default: it is held out too, or dropped if the evaluation rows have their own source.
                          keep: it is trained on.'
                    type: object
                    x-kubernetes-validations:
                    - message: rows and fraction are both set; keep one
                      rule: '!(has(self.rows) && has(self.fraction))'
                    - message: this would evaluate on the training rows; set uri, split, rows or fraction
                      rule: has(self.rows) || has(self.fraction) || has(self.uri) || has(self.subset) || has(self.split) ||
                        has(self.revision)
                    - message: rows and fraction hold out training rows and take no source; to shorten a source, slice its
                        split
                      rule: '!(has(self.rows) || has(self.fraction)) || !(has(self.uri) || has(self.subset) || has(self.revision)
                        || has(self.split) || has(self.format) || has(self.columns) || has(self.derive))'
                    description: 'The rows to evaluate on, which are never trained on: another source, or a held-out part
                      of the training rows.'
                  teacher:
                    description: A larger model that answers each row that has a prompt and no answer, before any device is
                      claimed. It is also scored on the held-out rows.
                    properties:
                      uri:
                        description: The address of the teacher's server, such as https://llm.example.com/v1.
                        maxLength: 2048
                        type: string
                      model:
                        description: The name of the model that the teacher's server is asked for.
                        maxLength: 256
                        minLength: 1
                        type: string
                      secret:
                        properties:
                          name:
                            description: A Secret in the job's namespace.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                          key:
                            description: 'The Secret''s key that holds the token. Default: token.'
                            maxLength: 253
                            pattern: ^[-A-Za-z0-9_.]+$
                            type: string
                        required:
                        - name
                        type: object
                        description: The Secret with the API key of the teacher's server.
                      systemPrompt:
                        maxLength: 65536
                        minLength: 1
                        type: string
                        description: A brief for the teacher, which the tuned model never sees. Unless set, the teacher gets
                          the row's own system prompt, or dataset.systemPrompt.
                      maxTokens:
                        description: 'The most tokens that the teacher may write for a row, with its reasoning. A reply that
                          is cut drops its row. Default: 4096.'
                        maximum: 262144
                        minimum: 1
                        type: integer
                      maxRequests:
                        description: 'The most new answers that one run may ask the teacher for. A run that needs more fails
                          before it asks for any. Default: 10000.'
                        maximum: 1000000
                        minimum: 0
                        type: integer
                      concurrency:
                        description: 'How many requests the teacher''s server is sent at once. Default: 16.'
                        maximum: 256
                        minimum: 1
                        type: integer
                    required:
                    - uri
                    - model
                    type: object
                    x-kubernetes-validations:
                    - message: a teacher's uri is an address such as http://teacher:8000/v1; its key goes in secret
                      rule: self.uri.matches('^https?://[^@?# ]+([?]api-version=[-0-9a-z]+)?$')
                  template:
                    description: 'How a prompt and its completion are joined. chat: as a user''s and an assistant''s turn
                      of the chat template. plain: one after the other, as they are. auto: chat if the tokenizer has a chat
                      template. Default: auto.'
                    enum:
                    - auto
                    - chat
                    - plain
                    type: string
                  templateArgs:
                    description: 'Variables for the chat template: {enable_thinking: false}. A row''s chat_template_kwargs
                      column overrides them.'
                    maxProperties: 32
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  systemPrompt:
                    maxLength: 65536
                    minLength: 1
                    type: string
                    description: A system prompt for rows that have none, and for output.samples.
                  maxLength:
                    exclusiveMaximum: true
                    minimum: 2
                    type: integer
                    description: Truncate rows to this many tokens, or to the model's own limit if that is lower. Unless set,
                      long plain text is split, and other rows too long for the model or the device are dropped; over 1% of
                      them fail the job.
                    maximum: 2147483648
                  maxDroppedFraction:
                    maximum: 1
                    minimum: 0
                    type: number
                    description: The job fails if more than this fraction of a source's rows is dropped for a fault, such
                      as an empty answer. Unless set, a tenth, or 5 rows if that is more.
                  maxImagePixels:
                    exclusiveMaximum: true
                    minimum: 1024
                    type: integer
                    description: Scale larger images down to this many pixels (width times height). Some models take more
                      tokens for a larger image.
                    maximum: 2147483648
                  lossOn:
                    description: 'Which tokens are learned. completions: only the completion, or the assistant''s turns. all:
                      the prompt too. auto: completions, but all of a plain text. Default: auto.'
                    enum:
                    - auto
                    - completions
                    - all
                    type: string
                  packing:
                    description: 'Join rows into longer sequences, which the batch size then counts. whole: rows stay whole,
                      and do not attend to each other. wrapped: rows are joined and cut anywhere. A sequence has maxLength
                      tokens, or else 2048; whole makes room for the longest row. Evaluation rows are never packed. Default:
                      none.'
                    enum:
                    - none
                    - whole
                    - wrapped
                    type: string
                type: object
                x-kubernetes-validations:
                - message: subset and revision apply to an hf:// uri alone; remove them
                  rule: '!has(self.uri) || self.uri.startsWith(''hf://'') || (!has(self.subset) && (!has(self.revision) ||
                    self.revision == ''main''))'
                - message: set uri, or list several under sources
                  rule: has(self.uri) || has(self.sources)
                - message: with sources, uri, split and the like go in each source
                  rule: '!has(self.sources) || !(has(self.uri) || has(self.subset) || has(self.revision) || has(self.split)
                    || has(self.format) || has(self.columns) || has(self.derive))'
              method:
                description: 'How the model learns. sft: supervised, from given answers. dpo: from pairs of a better and a
                  worse answer. kto: from answers that are marked good or bad. grpo: by reinforcement, from rewards for its
                  own answers. distill: from a teacher''s probabilities for its own answers. Default: sft.'
                enum:
                - sft
                - dpo
                - kto
                - grpo
                - distill
                type: string
              dpo:
                properties:
                  beta:
                    description: 'DPO''s beta. A higher one keeps the tuned model closer to the model that it started from.
                      Default: 0.1.'
                    exclusiveMinimum: true
                    type: number
                    minimum: 0
                  lossType:
                    description: 'The DPO losses to use, as TRL names them. Several are summed, weighted by training.extraArgs.loss_weights.
                      Default: ["sigmoid"].'
                    items:
                      enum:
                      - sigmoid
                      - sigmoid_norm
                      - hinge
                      - ipo
                      - exo_pair
                      - nca_pair
                      - robust
                      - bco_pair
                      - sppo_hard
                      - apo_zero
                      - apo_down
                      - discopop
                      - udpo
                      - sft
                      type: string
                    maxItems: 8
                    minItems: 1
                    type: array
                type: object
                description: 'Settings for `method: dpo`, which learns from pairs of a better and a worse answer.'
              kto:
                properties:
                  beta:
                    description: 'KTO''s beta. A higher one keeps the tuned model closer to the model that it started from.
                      Default: 0.1.'
                    exclusiveMinimum: true
                    type: number
                    minimum: 0
                type: object
                description: 'Settings for `method: kto`, which learns from answers that are marked good or bad.'
              grpo:
                description: 'Settings for `method: grpo`, which learns from rewards for the model''s own answers.'
                properties:
                  rewards:
                    description: 'What scores each completion: scorers, or your own functions. The model learns to raise their
                      weighted sum.'
                    items:
                      description: A scorer of each completion, and its weight in their sum.
                      properties:
                        type:
                          description: 'What gives the reward: your own Python function, or any other type of evaluation.scorers.
                            exactMatch, json, number and toolCalls compare a completion with the row''s own answer. Default:
                            function.'
                          enum:
                          - exactMatch
                          - json
                          - number
                          - toolCalls
                          - function
                          - judge
                          type: string
                        uri:
                          maxLength: 1024
                          type: string
                          x-kubernetes-validations:
                          - messageExpression: '''%s is none of configmap://name/key, http://, https://, pvc://claim/path,
                              s3://, gs:// or az://bucket/path, yt://proxy//path, /path and ./path''.format([self])'
                            rule: self.matches('^(configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[-A-Za-z0-9_.]+|https?://[^ ]+|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?|(s3|gs|az)://[A-Za-z0-9][-A-Za-z0-9_.]*(/.*)?|yt://[A-Za-z0-9][-A-Za-z0-9_.]*(:[0-9]+)?//.+|[.]{0,2}/.*)$')
                          - messageExpression: '''%s climbs out with ..; give the path itself''.format([self])'
                            rule: '!self.matches(''://(.*/)?[.][.](/|$)'')'
                          description: For type function, a Python file, such as configmap://name/key. For type judge, a server
                            with OpenAI's chat API, such as http://judge:8000/v1.
                        function:
                          maxLength: 64
                          pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                          type: string
                          description: For type function, its name in the file at uri. As in TRL, it gets prompts, completions
                            and the rows' other columns by name, and returns a number or None for each completion.
                        model:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: For type judge, the name of the model that the server at uri is asked for.
                        rubric:
                          maxLength: 16384
                          minLength: 1
                          type: string
                          description: For type judge, in plain words, what an answer must be like to pass.
                        secret:
                          properties:
                            name:
                              description: A Secret in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            key:
                              description: 'The Secret''s key that holds the token. Default: token.'
                              maxLength: 253
                              pattern: ^[-A-Za-z0-9_.]+$
                              type: string
                          required:
                          - name
                          type: object
                          description: For type judge, the Secret with the server's API key.
                        weight:
                          description: 'What this reward is multiplied by, before the rewards are summed. Default: 1.'
                          type: number
                      type: object
                      x-kubernetes-validations:
                      - message: type function needs uri, a Python file, and function, a name in it
                        rule: '(has(self.type) ? self.type : ''function'') != ''function'' || (has(self.uri) && has(self.function))'
                      - message: type judge needs uri, model and rubric
                        rule: '(has(self.type) ? self.type : ''function'') != ''judge'' || (has(self.uri) && has(self.model)
                          && has(self.rubric))'
                      - message: a judge's uri is an address such as http://judge:8000/v1; its key goes in secret
                        rule: '(has(self.type) ? self.type : ''function'') != ''judge'' || !has(self.uri) || self.uri.matches(''^https?://[^@?#
                          ]+([?]api-version=[-0-9a-z]+)?$'')'
                      - message: a function's uri is a file, such as configmap://name/key or https://host/path
                        rule: '(has(self.type) ? self.type : ''function'') != ''function'' || !has(self.uri) || !self.uri.startsWith(''http'')
                          || self.uri.matches(''^https://[^/ ]+/.*$'')'
                      - messageExpression: '''type %s takes no uri; remove it''.format([(has(self.type) ? self.type : ''function'')])'
                        rule: '!has(self.uri) || (has(self.type) ? self.type : ''function'') in [''function'', ''judge'']'
                      - messageExpression: '''type %s takes no function; remove it''.format([(has(self.type) ? self.type :
                          ''function'')])'
                        rule: '!has(self.function) || (has(self.type) ? self.type : ''function'') in [''function'']'
                      - messageExpression: '''type %s takes no model; remove it''.format([(has(self.type) ? self.type : ''function'')])'
                        rule: '!has(self.model) || (has(self.type) ? self.type : ''function'') in [''judge'']'
                      - messageExpression: '''type %s takes no rubric; remove it''.format([(has(self.type) ? self.type : ''function'')])'
                        rule: '!has(self.rubric) || (has(self.type) ? self.type : ''function'') in [''judge'']'
                      - messageExpression: '''type %s takes no secret; remove it''.format([(has(self.type) ? self.type : ''function'')])'
                        rule: '!has(self.secret) || (has(self.type) ? self.type : ''function'') in [''judge'']'
                    maxItems: 8
                    minItems: 1
                    type: array
                  numGenerations:
                    description: 'How many completions are sampled for each prompt, to be compared with each other. Default:
                      8.'
                    maximum: 1024
                    minimum: 2
                    type: integer
                  maxCompletionLength:
                    description: 'The most tokens that the model may generate for a completion, with any replies of tools.
                      Default: 256.'
                    maximum: 1048576
                    minimum: 1
                    type: integer
                  tools:
                    description: Python functions that the model may call before it answers. Their replies are not learned.
                    items:
                      description: A Python function that the model may call.
                      properties:
                        uri:
                          description: The Python file with the tool, such as configmap://name/key. It runs in the job's pods,
                            and the run keeps a copy.
                          maxLength: 1024
                          type: string
                          x-kubernetes-validations:
                          - messageExpression: '''%s is none of configmap://name/key, https://, pvc://claim/path, s3://, gs://
                              or az://bucket/path, yt://proxy//path, /path and ./path''.format([self])'
                            rule: self.matches('^(configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[-A-Za-z0-9_.]+|https://[^/ ]+/.*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?|(s3|gs|az)://[A-Za-z0-9][-A-Za-z0-9_.]*(/.*)?|yt://[A-Za-z0-9][-A-Za-z0-9_.]*(:[0-9]+)?//.+|[.]{0,2}/.*)$')
                          - messageExpression: '''%s climbs out with ..; give the path itself''.format([self])'
                            rule: '!self.matches(''://(.*/)?[.][.](/|$)'')'
                        function:
                          description: The tool's name in the file at uri. Its type hints and its docstring describe it to
                            the model.
                          maxLength: 64
                          pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                          type: string
                      required:
                      - uri
                      - function
                      type: object
                    maxItems: 32
                    type: array
                  maxToolTurns:
                    description: 'How many times the model may call tools within one completion. Default: 4.'
                    maximum: 64
                    minimum: 1
                    type: integer
                  toolSeconds:
                    description: 'A call of a tool that takes longer is stopped, and the model is told so. Default: 30.'
                    exclusiveMinimum: true
                    maximum: 3600
                    type: number
                    minimum: 0
                required:
                - rewards
                type: object
              distill:
                properties:
                  teacher:
                    properties:
                      uri:
                        description: Where the teacher is, in any form that model.uri takes.
                        maxLength: 1024
                        type: string
                        x-kubernetes-validations:
                        - messageExpression: '''%s is none of hf://org/name, job://name, https://, pvc://claim/path, s3://,
                            gs:// or az://bucket/path, yt://proxy//path, /path and ./path''.format([self])'
                          rule: self.matches('^(hf://[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*/?|job://[a-z0-9]([-a-z0-9.]*[a-z0-9])?|https://[^/
                            ]+/.*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?|(s3|gs|az)://[A-Za-z0-9][-A-Za-z0-9_.]*(/.*)?|yt://[A-Za-z0-9][-A-Za-z0-9_.]*(:[0-9]+)?//.+|[.]{0,2}/.*)$')
                        - messageExpression: '''%s climbs out with ..; give the path itself''.format([self])'
                          rule: '!self.matches(''://(.*/)?[.][.](/|$)'')'
                      revision:
                        description: 'A branch, tag or commit on the Hugging Face Hub. A run keeps the commit that it began
                          with. Default: main.'
                        maxLength: 256
                        minLength: 1
                        type: string
                      trustRemoteCode:
                        description: 'Run the Python code that comes with the teacher, in the job''s pods. Default: false.'
                        type: boolean
                    required:
                    - uri
                    type: object
                    x-kubernetes-validations:
                    - message: revision applies to an hf:// uri alone; remove it
                      rule: '!has(self.revision) || self.revision == ''main'' || self.uri.startsWith(''hf://'')'
                    description: The model whose probabilities are learned. It needs the vocabulary of model.uri, and is loaded
                      beside it.
                  maxCompletionLength:
                    description: 'The most tokens that the model may generate for a prompt. Default: 256.'
                    maximum: 1048576
                    minimum: 1
                    type: integer
                required:
                - teacher
                type: object
                description: 'Settings for `method: distill`, which learns an open teacher''s probabilities for the model''s
                  own answers.'
              lora:
                description: 'Train a small LoRA adapter and leave the model''s weights frozen; `lora: {}` takes the defaults.
                  Unless set, every weight trains.'
                properties:
                  r:
                    description: 'The adapter''s rank. A higher one can learn more, and takes more memory. Default: 16.'
                    maximum: 4096
                    minimum: 1
                    type: integer
                  alpha:
                    description: 'The adapter''s output is scaled by alpha / r. Default: 32.'
                    exclusiveMinimum: true
                    type: number
                    minimum: 0
                  dropout:
                    description: 'The probability of dropout on the adapter''s input. Default: 0.0.'
                    exclusiveMaximum: true
                    minimum: 0
                    type: number
                    maximum: 1
                  targetModules:
                    description: 'The layers that get an adapter, such as q_proj. all-linear means the language model''s linear
                      layers, except the output layer and any routers. experts means the experts of a mixture-of-experts model.
                      If the output layer is named, it is trained in full. Default: ["all-linear"].'
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 256
                    minItems: 1
                    type: array
                  modulesToSave:
                    description: Modules that are trained in full and saved with the adapter, such as lm_head.
                    items:
                      maxLength: 256
                      minLength: 1
                      type: string
                    maxItems: 256
                    type: array
                  extraArgs:
                    description: Any other field of PEFT's LoraConfig, such as use_dora.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  from:
                    properties:
                      uri:
                        description: 'Where the adapter is: on the Hugging Face Hub (hf://org/name), in a folder, or the result
                          of another FineTuneJob (job://name). It must be a LoRA adapter for model.uri.'
                        maxLength: 1024
                        type: string
                        x-kubernetes-validations:
                        - messageExpression: '''%s is none of hf://org/name, job://name, https://, pvc://claim/path, s3://,
                            gs:// or az://bucket/path, yt://proxy//path, /path and ./path''.format([self])'
                          rule: self.matches('^(hf://[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*/?|job://[a-z0-9]([-a-z0-9.]*[a-z0-9])?|https://[^/
                            ]+/.*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?|(s3|gs|az)://[A-Za-z0-9][-A-Za-z0-9_.]*(/.*)?|yt://[A-Za-z0-9][-A-Za-z0-9_.]*(:[0-9]+)?//.+|[.]{0,2}/.*)$')
                        - messageExpression: '''%s climbs out with ..; give the path itself''.format([self])'
                          rule: '!self.matches(''://(.*/)?[.][.](/|$)'')'
                      revision:
                        description: 'A branch, tag or commit on the Hugging Face Hub. A run keeps the commit that it began
                          with. Default: main.'
                        maxLength: 256
                        minLength: 1
                        type: string
                    required:
                    - uri
                    type: object
                    x-kubernetes-validations:
                    - message: revision applies to an hf:// uri alone; remove it
                      rule: '!has(self.revision) || self.revision == ''main'' || self.uri.startsWith(''hf://'')'
                    description: Continue training this existing adapter, with its tokenizer. It decides all of lora's other
                      fields except dropout; any that are set must agree with it.
                type: object
                nullable: true
              training:
                description: The length of the run and the optimizer's settings.
                properties:
                  epochs:
                    exclusiveMinimum: true
                    maximum: 1000000
                    type: number
                    description: How many passes to make over the training rows. It may be a fraction, such as 0.5. Unless
                      set, 1. For sft on a small data set, if maxSteps and globalBatchSize are unset too, the epochs and the
                      batch follow from the rows.
                    minimum: 0
                  maxSteps:
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                    description: Train for this many optimizer steps, in place of epochs.
                    maximum: 2147483648
                  globalBatchSize:
                    maximum: 1048576
                    minimum: 1
                    type: integer
                    description: The rows in each optimizer step, over all devices. With packing it counts sequences; for
                      dpo, pairs; for grpo, completions. Unless set, 32, rounded up to a multiple of the device count (and
                      of grpo.numGenerations); see epochs for small data sets. A run keeps the size that it began with.
                  learningRate:
                    exclusiveMinimum: true
                    type: number
                    description: The peak learning rate. Unless set, 2e-5 for sft and distill, else 1e-6; ten times that with
                      lora. Where the epochs follow from a small data set, lora's rate is raised to suit the short run.
                    minimum: 0
                  scheduler:
                    description: 'How the learning rate changes over the run, by transformers'' name for the schedule. Default:
                      cosine.'
                    enum:
                    - cosine
                    - linear
                    - constant
                    - constant_with_warmup
                    - cosine_with_restarts
                    - cosine_with_min_lr
                    - cosine_warmup_with_min_lr
                    - polynomial
                    - inverse_sqrt
                    - warmup_stable_decay
                    type: string
                  warmupRatio:
                    description: 'The fraction of the steps over which the learning rate rises to its peak. In a run of at
                      most 3 steps, a warm-up of a single step is skipped, since its learning rate would be 0. Default: 0.03.'
                    exclusiveMaximum: true
                    minimum: 0
                    type: number
                    maximum: 1
                  warmupSteps:
                    exclusiveMaximum: true
                    minimum: 0
                    type: integer
                    description: The number of steps over which the learning rate rises to its peak, in place of warmupRatio.
                    maximum: 2147483648
                  optimizer:
                    description: 'The optimizer: adamw, or any other that transformers knows, such as adafactor, if the image
                      has its library. Default: adamw.'
                    maxLength: 256
                    minLength: 1
                    type: string
                  weightDecay:
                    description: 'The optimizer''s weight decay. Default: 0.0.'
                    minimum: 0
                    type: number
                  maxGradNorm:
                    description: 'Gradients are clipped to this norm; 0 turns clipping off. Default: 1.0.'
                    minimum: 0
                    type: number
                  precision:
                    description: 'The floating-point format to compute in. auto: fp32 on a CPU, else bf16 where the device
                      has it, else fp16. Default: auto.'
                    enum:
                    - auto
                    - bf16
                    - fp16
                    - fp32
                    type: string
                  seed:
                    description: 'The random seed. It decides the order of the rows, the held-out rows, the adapter''s initial
                      weights and dropout. Default: 42.'
                    exclusiveMaximum: true
                    minimum: 0
                    type: integer
                    maximum: 2147483648
                  earlyStopping:
                    description: 'Stop when the loss on dataset.eval no longer falls, and make the weights with the lowest
                      loss the result; `earlyStopping: {}` takes the defaults.'
                    properties:
                      patience:
                        description: 'Training ends after this many evaluations in a row with no better eval loss. Default:
                          3.'
                        exclusiveMaximum: true
                        minimum: 1
                        type: integer
                        maximum: 2147483648
                      minDelta:
                        description: 'An eval loss counts as better only if it is lower than the best so far by more than
                          this. Default: 0.0.'
                        minimum: 0
                        type: number
                    type: object
                  extraArgs:
                    description: Further arguments of the method's config in TRL, such as adam_beta2. One that this spec has
                      a field for is refused.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-validations:
                - message: epochs and maxSteps are both set; keep one
                  rule: '!(has(self.epochs) && has(self.maxSteps))'
                - message: warmupRatio and warmupSteps are both set; keep one
                  rule: '!(has(self.warmupRatio) && has(self.warmupSteps))'
              trigger:
                maxLength: 1024
                type: string
                description: Any text. Change it to train again with the same settings, such as after the data has changed.
              runName:
                maxLength: 128
                pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                type: string
                description: The name of the run's folder under output.uri. Unless set, the job's name and a hash of the settings
                  that decide the result.
              output:
                properties:
                  uri:
                    description: 'The folder in which each run gets a folder of its own: pvc://claim/path, a bucket (s3://,
                      gs://, az://), YTsaurus (yt://), or a path on a volume of the pod.'
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: '''%s is none of pvc://claim/path, s3://, gs:// or az://bucket/path, yt://proxy//path,
                        /path and ./path''.format([self])'
                      rule: self.matches('^(pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?|(s3|gs|az)://[A-Za-z0-9][-A-Za-z0-9_.]*(/.*)?|yt://[A-Za-z0-9][-A-Za-z0-9_.]*(:[0-9]+)?//.+|[.]{0,2}/.*)$')
                    - messageExpression: '''%s climbs out with ..; give the path itself''.format([self])'
                      rule: '!self.matches(''://(.*/)?[.][.](/|$)'')'
                  merge:
                    description: 'With lora, also write the base model with the adapter merged into it, and make that the
                      job''s result. Without this, an adapter that inference servers cannot load still gets a merged copy,
                      if there is room. Default: false.'
                    type: boolean
                  alias:
                    maxLength: 128
                    pattern: ^[A-Za-z0-9][-A-Za-z0-9_.]*$
                    type: string
                    description: 'A stable name, such as latest: <output.uri>/<alias> is moved to each new run that passes
                      its gate. It is a symbolic link on a volume, and a small JSON file in a bucket.'
                  hub:
                    description: Push the result to the Hugging Face Hub, with the token of secrets.huggingFace.
                    properties:
                      repo:
                        description: The repository to push to, as org/name. It is created if it does not exist.
                        maxLength: 193
                        pattern: ^[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*$
                        type: string
                      private:
                        description: 'Whether the repository is private, if this job creates it. Default: true.'
                        type: boolean
                    required:
                    - repo
                    type: object
                  exports:
                    description: Copies of the tuned model in a server's own format, each in a folder under exports/. Each
                      answers the held-out rows, and nothing is published unless each passes the gate's rules on answers.
                    items:
                      description: A copy of the tuned model in a server's own format.
                      properties:
                        format:
                          description: 'The file format: gguf for llama.cpp and Ollama, or fp8 for vLLM.'
                          enum:
                          - gguf
                          - fp8
                          type: string
                        quantization:
                          description: 'How a GGUF file''s weights are stored. auto takes the smallest of the others that
                            passes evaluation.gate, or q8_0 if the gate has no rule on answers. Default: auto.'
                          enum:
                          - auto
                          - q4_k_m
                          - q8_0
                          - f16
                          type: string
                      required:
                      - format
                      type: object
                      x-kubernetes-validations:
                      - message: quantization is only for the format gguf; remove it
                        rule: self.format == 'gguf' || !has(self.quantization) || self.quantization == 'auto'
                    maxItems: 4
                    type: array
                  image:
                    description: Push the result to a container registry, as an image for KServe, an image volume or an init
                      container.
                    properties:
                      repository:
                        description: The repository to push to, with its registry and without a tag, such as registry.example.com/team/support.
                        maxLength: 255
                        type: string
                      of:
                        description: 'What the image holds: the whole model with any adapter merged in, the adapter, or the
                          first of output.exports that has this format. Default: model.'
                        enum:
                        - model
                        - adapter
                        - gguf
                        - fp8
                        type: string
                      secret:
                        properties:
                          name:
                            description: A Secret of the type kubernetes.io/dockerconfigjson in the job's namespace, as for
                              imagePullSecrets.
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                        description: A Secret with credentials that may push to the repository.
                    required:
                    - repository
                    type: object
                    x-kubernetes-validations:
                    - messageExpression: '''repository %s must be like registry.example.com/team/name: in lower case, with
                        no tag or https://''.format([self.repository])'
                      rule: self.repository.matches('^([a-z0-9][-a-z0-9]*([.][-a-z0-9]+)+(:[0-9]+)?|[a-z0-9][-a-z0-9]*:[0-9]+)(/[a-z0-9][-a-z0-9._]*)+$')
                  keepRuns:
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                    description: How many of this job's newest finished or failed runs are kept; its older run folders are
                      deleted. A run that an alias, a follower or another job needs also stays. Unless set, all are kept.
                    maximum: 2147483648
                  samples:
                    description: Prompts that the model answers before and after training, to compare by eye. One that is
                      added to a finished job is answered too.
                    items:
                      properties:
                        prompt:
                          description: A user's message for the model to answer.
                          maxLength: 8192
                          minLength: 1
                          type: string
                      required:
                      - prompt
                      type: object
                    maxItems: 16
                    type: array
                required:
                - uri
                type: object
                description: Where the tuned model, its checkpoints and its report are written, and where the model is published.
              compute:
                description: The hardware to train on, and how it is used. status.plan shows what the operator chose for the
                  fields left unset.
                properties:
                  nodes:
                    description: 'The number of training pods. Each gets devicesPerNode devices. Default: 1.'
                    maximum: 1024
                    minimum: 1
                    type: integer
                  minNodes:
                    maximum: 1024
                    minimum: 1
                    type: integer
                    description: Keep training on as few pods as this while the cluster has no room for all of compute.nodes,
                      and grow back once it has. The global batch size stays the same. Unless set, the job waits for all its
                      pods.
                  accelerator:
                    description: 'The kind of device to train on: NVIDIA GPUs, Intel Gaudi cards, or CPUs. Default: nvidia.'
                    enum:
                    - nvidia
                    - gaudi
                    - cpu
                    type: string
                  devicesPerNode:
                    description: 'The GPUs or Gaudi cards in each pod, with one process each. With accelerator cpu, the processes
                      in each pod. Default: 1.'
                    maximum: 64
                    minimum: 1
                    type: integer
                  resourceName:
                    maxLength: 253
                    pattern: ^[-a-z0-9.]+/[-A-Za-z0-9_.]+$
                    type: string
                    description: The extended resource by which pods request their devices. Unless set, nvidia.com/gpu or
                      habana.ai/gaudi.
                  deviceClass:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: A DeviceClass, such as gpu.nvidia.com, from which each pod claims its devices through Dynamic
                      Resource Allocation, in place of resourceName.
                  deviceMemory:
                    minimum: 1000000
                    pattern: ^([1-9][0-9]*(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)(Ki|Mi|Gi|Ti|k|M|G|T)$|^[1-9][0-9]{6,}$
                    x-kubernetes-int-or-string: true
                    description: One device's memory, such as 80Gi, from which the operator chooses settings that fit. Unless
                      set, it is guessed from the nodes' labels, and measured when training first starts.
                  pricePerDeviceHour:
                    maximum: 1000000000
                    minimum: 0
                    type: number
                    description: What one device costs for an hour, in any currency, to estimate the run's cost. An edit restarts
                      nothing, and applies when the training pods next start.
                  cpu:
                    minimum: 0.001
                    pattern: ^([1-9][0-9]*(\.[0-9]+)?|0?\.[0-9]*[1-9][0-9]*|[1-9][0-9]*m)$
                    x-kubernetes-preserve-unknown-fields: true
                    description: The CPU that each training pod requests, such as 8 or 500m. Unless set, the operator chooses.
                  memory:
                    minimum: 1000000
                    pattern: ^([1-9][0-9]*(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)(Ki|Mi|Gi|Ti|k|M|G|T)$|^[1-9][0-9]{6,}$
                    x-kubernetes-int-or-string: true
                    description: Each training pod's memory request and limit, such as 64Gi. Unless set, the operator chooses.
                  scratch:
                    minimum: 1000000
                    pattern: ^([1-9][0-9]*(\.[0-9]+)?|0\.[0-9]*[1-9][0-9]*)(Ki|Mi|Gi|Ti|k|M|G|T)$|^[1-9][0-9]{6,}$
                    x-kubernetes-int-or-string: true
                    description: The local disk that each pod requests for downloads, such as 100Gi. Unless set, none is requested
                      until a node has run short of disk.
                  microBatchSize:
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                    description: The rows that one device computes at once. It changes memory and speed, not the result. Unless
                      set, the operator chooses.
                    maximum: 2147483648
                  sequenceParallel:
                    maximum: 1024
                    minimum: 1
                    type: integer
                    description: Split each row over this many devices, for method sft on rows too long for one device. It
                      must divide the model's number of attention heads. Unless set, the operator chooses.
                  gradientCheckpointing:
                    type: boolean
                    description: Recompute activations in the backward pass, which saves memory and costs time. Unless set,
                      the operator chooses.
                  attention:
                    description: 'The attention kernel. auto and flash skip padding where the model allows it; sdpa and eager
                      pad the rows of a batch to one length. Default: auto.'
                    enum:
                    - auto
                    - flash
                    - sdpa
                    - eager
                    type: string
                  compile:
                    type: boolean
                    description: Compile the decoder's layers with torch.compile. Unless set, on for a long run on NVIDIA
                      GPUs.
                  gaudiMode:
                    description: 'How a Gaudi card runs the model. eager: an operation at a time. lazy: as recorded graphs.
                      compile: through torch.compile. Default: eager.'
                    enum:
                    - eager
                    - lazy
                    - compile
                    type: string
                  backend:
                    description: 'The kind of object that runs the training pods. JobSet needs the JobSet controller, and
                      PyTorchJob Kubeflow''s training operator. Default: StatefulSet.'
                    enum:
                    - StatefulSet
                    - JobSet
                    - PyTorchJob
                    type: string
                  queue:
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                    type: string
                    description: A Kueue LocalQueue in the job's namespace, in which the training pods wait for quota each
                      time they start.
                  extraArgs:
                    description: Further arguments of the method's TRL config, such as SFTConfig, that do not change the result,
                      such as dataloader_num_workers. Those that do go in training.extraArgs.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-validations:
                - message: accelerator cpu has no device; remove resourceName and deviceMemory
                  rule: '!(has(self.accelerator) && self.accelerator == ''cpu'') || !(has(self.resourceName) || has(self.deviceMemory))'
                - message: accelerator cpu has no device; remove deviceClass
                  rule: '!(has(self.accelerator) && self.accelerator == ''cpu'') || !has(self.deviceClass)'
                - message: deviceClass and resourceName are both set; keep one
                  rule: '!(has(self.deviceClass) && has(self.resourceName))'
                - messageExpression: '''minNodes %d is more than nodes, which is %d; lower it, or raise nodes''.format([self.minNodes,
                    (has(self.nodes) ? self.nodes : 1)])'
                  rule: '!has(self.minNodes) || self.minNodes <= (has(self.nodes) ? self.nodes : 1)'
                - message: minNodes does not work in a queue, which admits all of a job's pods or none; remove minNodes or
                    queue
                  rule: '!has(self.minNodes) || !has(self.queue) || self.minNodes >= (has(self.nodes) ? self.nodes : 1)'
                - messageExpression: '''sequenceParallel %d must divide nodes times devicesPerNode, which is %d''.format([self.sequenceParallel,
                    ((has(self.nodes) ? self.nodes : 1) * (has(self.devicesPerNode) ? self.devicesPerNode : 1))])'
                  rule: '!has(self.sequenceParallel) || self.sequenceParallel < 1 || ((has(self.nodes) ? self.nodes : 1) *
                    (has(self.devicesPerNode) ? self.devicesPerNode : 1)) % self.sequenceParallel == 0'
                - message: attention flash does not run on accelerator cpu; use auto
                  rule: '!(has(self.accelerator) && self.accelerator == ''cpu'') || !has(self.attention) || self.attention
                    != ''flash'''
                - messageExpression: '''gaudiMode %s is for accelerator gaudi alone; remove it, or set accelerator to gaudi''.format([self.gaudiMode])'
                  rule: (has(self.accelerator) && self.accelerator == 'gaudi') || !has(self.gaudiMode)
                - message: 'compile does not apply to accelerator gaudi; remove it, and choose with gaudiMode: compile or
                    eager'
                  rule: '!(has(self.accelerator) && self.accelerator == ''gaudi'') || !has(self.compile) || !(self.compile
                    || (has(self.gaudiMode) && self.gaudiMode == ''compile''))'
              deepspeed:
                properties:
                  stage:
                    maximum: 3
                    minimum: 0
                    type: integer
                    description: 'The ZeRO stage, which says what is split over the devices. 0: nothing (plain DDP). 1: the
                      optimizer''s state. 2: the gradients too. 3: the weights too. Unless set, the operator chooses.'
                  offload:
                    enum:
                    - none
                    - optimizer
                    - all
                    type: string
                    description: 'What moves from the devices to the pod''s main memory. optimizer: the optimizer''s state.
                      all: the weights too. Unless set, the operator chooses.'
                  configMapRef:
                    properties:
                      name:
                        description: A ConfigMap in the job's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      key:
                        description: The ConfigMap's key that holds the file.
                        maxLength: 253
                        pattern: ^[-A-Za-z0-9_.]+$
                        type: string
                    required:
                    - name
                    - key
                    type: object
                    description: A ConfigMap's key that holds your own DeepSpeed JSON file. It is merged over the generated
                      configuration.
                  config:
                    description: DeepSpeed settings, merged over the generated ones and those of configMapRef. One that spec.training
                      also sets, such as gradient_clipping, must be "auto" or agree with it.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                type: object
                x-kubernetes-validations:
                - message: stage 0 is plain DDP, which cannot offload; raise stage or remove offload
                  rule: '!has(self.stage) || self.stage > 0 || !has(self.offload) || self.offload == ''none'''
                - messageExpression: '''offload all needs stage 3, not %d''.format([self.stage])'
                  rule: '!has(self.stage) || self.stage == 3 || !has(self.offload) || self.offload != ''all'''
                description: How the model and the optimizer are spread over the devices.
              checkpoints:
                properties:
                  everyMinutes:
                    description: 'Save a checkpoint when this many minutes have passed since the last one. Default: 15.'
                    exclusiveMinimum: true
                    type: number
                    minimum: 0
                  everySteps:
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                    description: Save a checkpoint at each multiple of this many steps, as well as by everyMinutes.
                    maximum: 2147483648
                  keep:
                    description: 'How many of the newest checkpoints are kept, besides the one with the lowest eval loss.
                      Default: 2.'
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                    maximum: 2147483648
                  useBest:
                    description: 'Also save a checkpoint at each evaluation, and make the one with the lowest eval loss the
                      result. Needs dataset.eval. Default: false.'
                    type: boolean
                type: object
                description: When the run is saved, so that it can resume.
              reporting:
                properties:
                  everySteps:
                    description: 'Log the training loss every this many steps, to the run folder''s metrics.jsonl and to any
                      tracker. Default: 10.'
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                    maximum: 2147483648
                  evalEverySteps:
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                    description: 'Measure the loss on dataset.eval every this many steps, besides at the start and the end.
                      Unless set, only training.earlyStopping measures in between: every tenth of the run, or every epoch
                      if that is shorter.'
                    maximum: 2147483648
                  mlflow:
                    description: Log the parameters and live metrics to MLflow. It stays one MLflow run across restarts.
                    properties:
                      uri:
                        description: 'The tracking server: an http(s) address, or databricks. Credentials go in secrets.mlflow.'
                        maxLength: 1024
                        pattern: ^(https?://[^@ ]+|databricks(://[^ ]+)?)$
                        type: string
                      experiment:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The experiment, which is created if need be. Unless set, the job's name. On Databricks,
                          a name that is no absolute path goes under /Shared.
                      registerAs:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: Register the model, with any adapter merged in, under this name in MLflow's model registry.
                          On Databricks, catalog.schema.name means Unity Catalog.
                    required:
                    - uri
                    type: object
                  tensorboard:
                    properties: {}
                    type: object
                    description: '`tensorboard: {}` writes event files to the run folder''s tensorboard/.'
                  wandb:
                    properties:
                      project:
                        description: The Weights & Biases project to log to.
                        maxLength: 256
                        minLength: 1
                        type: string
                      entity:
                        maxLength: 256
                        minLength: 1
                        type: string
                        description: The team or user that owns the project. Unless set, the API key's default.
                    required:
                    - project
                    type: object
                    description: Log live metrics to Weights & Biases, with the key in secrets.wandb. It stays one run across
                      restarts.
                type: object
                description: How often losses are measured and logged, and the experiment trackers that get them.
              evaluation:
                description: Have the base and the tuned model answer the rows of dataset.eval, score the answers, and publish
                  the model only if it passes the gate. An edit restarts no training; a finished run is evaluated again.
                properties:
                  rows:
                    description: 'The models answer at most this many rows of dataset.eval, chosen at random by training.seed.
                      Default: 256.'
                    maximum: 100000
                    minimum: 1
                    type: integer
                  maxNewTokens:
                    maximum: 1048576
                    minimum: 1
                    type: integer
                    description: The most tokens that a model may generate for an answer. Unless set, 1.5 times the longest
                      expected answer, plus 16.
                  scorers:
                    description: How the answers are scored. Each scorer gives one metric or more; the metric evalLoss needs
                      no scorer.
                    items:
                      description: One way of scoring the answers, which gives one metric or more.
                      properties:
                        type:
                          description: 'How an answer is scored. exactMatch: it equals the expected text. json: it is the
                            expected JSON, as a whole and by field. number: it gives the expected number. toolCalls: it makes
                            the expected calls. function: by your own Python. judge: by another model.'
                          enum:
                          - exactMatch
                          - json
                          - number
                          - toolCalls
                          - function
                          - judge
                          type: string
                        uri:
                          maxLength: 1024
                          type: string
                          x-kubernetes-validations:
                          - messageExpression: '''%s is none of configmap://name/key, http://, https://, pvc://claim/path,
                              s3://, gs:// or az://bucket/path, yt://proxy//path, /path and ./path''.format([self])'
                            rule: self.matches('^(configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[-A-Za-z0-9_.]+|https?://[^ ]+|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?|(s3|gs|az)://[A-Za-z0-9][-A-Za-z0-9_.]*(/.*)?|yt://[A-Za-z0-9][-A-Za-z0-9_.]*(:[0-9]+)?//.+|[.]{0,2}/.*)$')
                          - messageExpression: '''%s climbs out with ..; give the path itself''.format([self])'
                            rule: '!self.matches(''://(.*/)?[.][.](/|$)'')'
                          description: For type function, a Python file, such as configmap://name/key. For type judge, a server
                            with OpenAI's chat API, such as http://judge:8000/v1.
                        function:
                          maxLength: 64
                          pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                          type: string
                          description: For type function, its name in the file at uri, which is also its metric's name. It
                            gets prompts, completions, expected and the rows' other columns by name, and returns a number
                            or None for each completion.
                        model:
                          maxLength: 256
                          minLength: 1
                          type: string
                          description: For type judge, the name of the model that the server at uri is asked for.
                        rubric:
                          maxLength: 16384
                          minLength: 1
                          type: string
                          description: For type judge, in plain words, what an answer must be like to pass.
                        secret:
                          properties:
                            name:
                              description: A Secret in the job's namespace.
                              maxLength: 253
                              pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                              type: string
                            key:
                              description: 'The Secret''s key that holds the token. Default: token.'
                              maxLength: 253
                              pattern: ^[-A-Za-z0-9_.]+$
                              type: string
                          required:
                          - name
                          type: object
                          description: For type judge, the Secret with the server's API key.
                      required:
                      - type
                      type: object
                      x-kubernetes-validations:
                      - message: type function needs uri, a Python file, and function, a name in it
                        rule: self.type != 'function' || (has(self.uri) && has(self.function))
                      - message: type judge needs uri, model and rubric
                        rule: self.type != 'judge' || (has(self.uri) && has(self.model) && has(self.rubric))
                      - message: a judge's uri is an address such as http://judge:8000/v1; its key goes in secret
                        rule: self.type != 'judge' || !has(self.uri) || self.uri.matches('^https?://[^@?# ]+([?]api-version=[-0-9a-z]+)?$')
                      - message: a function's uri is a file, such as configmap://name/key or https://host/path
                        rule: self.type != 'function' || !has(self.uri) || !self.uri.startsWith('http') || self.uri.matches('^https://[^/
                          ]+/.*$')
                      - messageExpression: '''type %s takes no uri; remove it''.format([self.type])'
                        rule: '!has(self.uri) || self.type in [''function'', ''judge'']'
                      - messageExpression: '''type %s takes no function; remove it''.format([self.type])'
                        rule: '!has(self.function) || self.type in [''function'']'
                      - messageExpression: '''type %s takes no model; remove it''.format([self.type])'
                        rule: '!has(self.model) || self.type in [''judge'']'
                      - messageExpression: '''type %s takes no rubric; remove it''.format([self.type])'
                        rule: '!has(self.rubric) || self.type in [''judge'']'
                      - messageExpression: '''type %s takes no secret; remove it''.format([self.type])'
                        rule: '!has(self.secret) || self.type in [''judge'']'
                    maxItems: 16
                    type: array
                  prompted:
                    description: The base model is also scored with examples in its prompt, as `prompted`, to show what tuning
                      adds to prompting. That needs a scorer, and rows of text with a prompt and an answer.
                    properties:
                      examples:
                        description: 'The base model is shown this many training rows, or as many as fit, and the class labels
                          if the answers have any. 0 leaves the prompted model out. Default: 8.'
                        maximum: 64
                        minimum: 0
                        type: integer
                      systemPrompt:
                        maxLength: 65536
                        minLength: 1
                        type: string
                        description: A system prompt that explains the task to the prompted model, in place of dataset.systemPrompt.
                    type: object
                  suites:
                    description: Further sets of held-out rows, each with its own scorers. They show what the model has forgotten.
                    items:
                      description: A further set of held-out rows, such as general questions, which shows what tuning has
                        cost elsewhere.
                      properties:
                        name:
                          description: The suite's name. Its metrics begin with it, as in general/evalLoss.
                          maxLength: 24
                          pattern: ^[A-Za-z][-A-Za-z0-9_]*$
                          type: string
                        dataset:
                          description: The suite's rows, each with a prompt and an answer.
                          properties:
                            subset:
                              maxLength: 256
                              minLength: 1
                              type: string
                              description: Which subset (configuration) of a data set on the Hugging Face Hub to read.
                            revision:
                              description: 'A branch, tag or commit of a data set on the Hugging Face Hub. Default: main.'
                              maxLength: 256
                              minLength: 1
                              type: string
                            split:
                              description: 'The split to read, which may be sliced: train[:1000], train[10%:]. A file or a
                                glob is one split, named train. In a folder, each file''s name tells its split, as in test.jsonl.
                                Default: train.'
                              maxLength: 256
                              type: string
                              x-kubernetes-validations:
                              - messageExpression: '''%s is no split; write it like train, train[:1000], train[10%%:] or train[:100]+test''.format([self])'
                                rule: self.matches('^[A-Za-z0-9_]+([.][A-Za-z0-9_]+)*(\\[(-?[0-9_]+%?)?:(-?[0-9_]+%?)?\\])?(
                                  *[+] *[A-Za-z0-9_]+([.][A-Za-z0-9_]+)*(\\[(-?[0-9_]+%?)?:(-?[0-9_]+%?)?\\])?)*$')
                            format:
                              description: 'The kind of row. auto detects it from the first row''s columns. Method dpo reads
                                preference rows, and grpo and distill read prompt rows. Default: auto.'
                              enum:
                              - auto
                              - chat
                              - promptCompletion
                              - text
                              - alpaca
                              - preference
                              - prompt
                              type: string
                            columns:
                              properties:
                                text:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                  description: The column with a plain text, all of which is learned.
                                messages:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                  description: 'The column with a conversation: a list of {role, content}, or ShareGPT''s
                                    {from, value}.'
                                tools:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                  description: The column with the JSON schemas of the tools that a conversation may call.
                                system:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                  description: The column with a system prompt.
                                prompt:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                  description: 'The column with the prompt: a text, or a list of messages.'
                                completion:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                  description: The column with the answer to the prompt.
                                instruction:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                  description: The column with the task of a row in Alpaca's format (instruction, input, output).
                                input:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                  description: The column with a context, such as a passage, which is put after the instruction
                                    or the prompt.
                                output:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                  description: The column with the answer of a row in Alpaca's format (instruction, input,
                                    output).
                                chosen:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                  description: The column with the better answer of a preference pair. Method sft learns this
                                    one alone.
                                rejected:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                  description: The column with the worse answer of a preference pair, for method dpo.
                                label:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                  description: The column that says whether the answer is good, with true or false. Method
                                    kto learns from both kinds, and sft drops the bad.
                                images:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                                  description: 'The column with a row''s images: paths relative to the row''s file, URIs,
                                    data: URLs, or bytes.'
                              type: object
                              description: 'Which of your columns holds what, where their names are not the usual ones: {prompt:
                                ticket, completion: reply}.'
                            derive:
                              description: 'New columns, each made by a Jinja template from the row''s own: {prompt: "{{ subject
                                }}: {{ body }}"}.'
                              maxProperties: 32
                              type: object
                              additionalProperties:
                                maxLength: 8192
                                minLength: 1
                                type: string
                            uri:
                              description: 'Where the rows are: a data set on the Hugging Face Hub (hf://org/name), a YTsaurus
                                table, or a file, folder or glob, such as hf://datasets/org/name/path, pvc://claim/path, s3://bucket/path
                                or configmap://name/key.'
                              maxLength: 1024
                              type: string
                              x-kubernetes-validations:
                              - messageExpression: '''%s is none of hf://org/name, hf://datasets/org/name/path, configmap://name/key,
                                  https://, pvc://claim/path, s3://, gs:// or az://bucket/path, yt://proxy//path, /path and
                                  ./path''.format([self])'
                                rule: self.matches('^(hf://[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*/?|hf://datasets/[A-Za-z0-9_][-A-Za-z0-9_.]*/[A-Za-z0-9_][-A-Za-z0-9_.]*(/.*)?|configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[-A-Za-z0-9_.]+|https://[^/
                                  ]+/.*|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?|(s3|gs|az)://[A-Za-z0-9][-A-Za-z0-9_.]*(/.*)?|yt://[A-Za-z0-9][-A-Za-z0-9_.]*(:[0-9]+)?//.+|[.]{0,2}/.*)$')
                              - messageExpression: '''%s climbs out with ..; give the path itself''.format([self])'
                                rule: '!self.matches(''://(.*/)?[.][.](/|$)'')'
                            systemPrompt:
                              maxLength: 65536
                              minLength: 1
                              type: string
                              description: A system prompt for the suite's rows that have none. dataset.systemPrompt does
                                not apply to them.
                          required:
                          - uri
                          type: object
                          x-kubernetes-validations:
                          - message: subset and revision apply to an hf:// uri alone; remove them
                            rule: '!has(self.uri) || self.uri.startsWith(''hf://'') || (!has(self.subset) && (!has(self.revision)
                              || self.revision == ''main''))'
                        scorers:
                          description: How the answers to the suite's rows are scored. With none, its only metric is evalLoss.
                          items:
                            description: One way of scoring the answers, which gives one metric or more.
                            properties:
                              type:
                                description: 'How an answer is scored. exactMatch: it equals the expected text. json: it is
                                  the expected JSON, as a whole and by field. number: it gives the expected number. toolCalls:
                                  it makes the expected calls. function: by your own Python. judge: by another model.'
                                enum:
                                - exactMatch
                                - json
                                - number
                                - toolCalls
                                - function
                                - judge
                                type: string
                              uri:
                                maxLength: 1024
                                type: string
                                x-kubernetes-validations:
                                - messageExpression: '''%s is none of configmap://name/key, http://, https://, pvc://claim/path,
                                    s3://, gs:// or az://bucket/path, yt://proxy//path, /path and ./path''.format([self])'
                                  rule: self.matches('^(configmap://[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[-A-Za-z0-9_.]+|https?://[^
                                    ]+|pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?|(s3|gs|az)://[A-Za-z0-9][-A-Za-z0-9_.]*(/.*)?|yt://[A-Za-z0-9][-A-Za-z0-9_.]*(:[0-9]+)?//.+|[.]{0,2}/.*)$')
                                - messageExpression: '''%s climbs out with ..; give the path itself''.format([self])'
                                  rule: '!self.matches(''://(.*/)?[.][.](/|$)'')'
                                description: For type function, a Python file, such as configmap://name/key. For type judge,
                                  a server with OpenAI's chat API, such as http://judge:8000/v1.
                              function:
                                maxLength: 64
                                pattern: ^[A-Za-z_][A-Za-z0-9_]*$
                                type: string
                                description: For type function, its name in the file at uri, which is also its metric's name.
                                  It gets prompts, completions, expected and the rows' other columns by name, and returns
                                  a number or None for each completion.
                              model:
                                maxLength: 256
                                minLength: 1
                                type: string
                                description: For type judge, the name of the model that the server at uri is asked for.
                              rubric:
                                maxLength: 16384
                                minLength: 1
                                type: string
                                description: For type judge, in plain words, what an answer must be like to pass.
                              secret:
                                properties:
                                  name:
                                    description: A Secret in the job's namespace.
                                    maxLength: 253
                                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                                    type: string
                                  key:
                                    description: 'The Secret''s key that holds the token. Default: token.'
                                    maxLength: 253
                                    pattern: ^[-A-Za-z0-9_.]+$
                                    type: string
                                required:
                                - name
                                type: object
                                description: For type judge, the Secret with the server's API key.
                            required:
                            - type
                            type: object
                            x-kubernetes-validations:
                            - message: type function needs uri, a Python file, and function, a name in it
                              rule: self.type != 'function' || (has(self.uri) && has(self.function))
                            - message: type judge needs uri, model and rubric
                              rule: self.type != 'judge' || (has(self.uri) && has(self.model) && has(self.rubric))
                            - message: a judge's uri is an address such as http://judge:8000/v1; its key goes in secret
                              rule: self.type != 'judge' || !has(self.uri) || self.uri.matches('^https?://[^@?# ]+([?]api-version=[-0-9a-z]+)?$')
                            - message: a function's uri is a file, such as configmap://name/key or https://host/path
                              rule: self.type != 'function' || !has(self.uri) || !self.uri.startsWith('http') || self.uri.matches('^https://[^/
                                ]+/.*$')
                            - messageExpression: '''type %s takes no uri; remove it''.format([self.type])'
                              rule: '!has(self.uri) || self.type in [''function'', ''judge'']'
                            - messageExpression: '''type %s takes no function; remove it''.format([self.type])'
                              rule: '!has(self.function) || self.type in [''function'']'
                            - messageExpression: '''type %s takes no model; remove it''.format([self.type])'
                              rule: '!has(self.model) || self.type in [''judge'']'
                            - messageExpression: '''type %s takes no rubric; remove it''.format([self.type])'
                              rule: '!has(self.rubric) || self.type in [''judge'']'
                            - messageExpression: '''type %s takes no secret; remove it''.format([self.type])'
                              rule: '!has(self.secret) || self.type in [''judge'']'
                          maxItems: 8
                          type: array
                      required:
                      - name
                      - dataset
                      type: object
                    maxItems: 8
                    type: array
                  gate:
                    items:
                      description: What one metric must reach for the model to be published.
                      properties:
                        metric:
                          description: 'The metric that this rule checks: evalLoss, or one that a scorer gives, such as exactMatch
                            or json/fields/team. Where the answers are class labels, put macroF1/ or minRecall/ before it
                            to weigh rare classes. A suite''s metrics begin with its name, as in general/evalLoss.'
                          maxLength: 100
                          minLength: 1
                          type: string
                        atLeast:
                          type: number
                          description: The tuned model's mean of the metric must be at least this. Write 90% as 0.9.
                        atMost:
                          type: number
                          description: The tuned model's mean of the metric must be at most this.
                        noWorseThan:
                          enum:
                          - base
                          - prompted
                          - alias
                          - teacher
                          type: string
                          description: 'The tuned model must score no worse than this one on the same rows. base: the model
                            before training. prompted: that model, shown some training rows. alias: the run that output.alias
                            points to. teacher: dataset.teacher or distill.teacher.'
                        betterThan:
                          enum:
                          - base
                          - prompted
                          - alias
                          - teacher
                          type: string
                          description: 'The tuned model must score better than this one on the same rows, by more than chance
                            explains: a paired test at 95% confidence. It names the same models as noWorseThan.'
                        tolerance:
                          description: 'By how much the tuned model''s mean may be worse than that of the model in noWorseThan.
                            Default: 0.0.'
                          minimum: 0
                          type: number
                      required:
                      - metric
                      type: object
                      x-kubernetes-validations:
                      - message: this rule asks for nothing; set atLeast, atMost, noWorseThan or betterThan
                        rule: has(self.atLeast) || has(self.atMost) || has(self.noWorseThan) || has(self.betterThan)
                      - message: tolerance belongs to noWorseThan; set or remove it
                        rule: '!has(self.tolerance) || has(self.noWorseThan)'
                    maxItems: 16
                    type: array
                    description: 'Rules on the scores that must all hold, or the model is not published. Unless set, a run
                      fails only if it changed no weight or clearly got worse. `gate: []` publishes even such a run, and needs
                      no dataset.eval.'
                type: object
              cache:
                description: Where downloaded models and data are kept, and shared between jobs. Unless set, each pod downloads
                  to its own disk.
                properties:
                  uri:
                    description: 'The cache''s folder: pvc://claim/path, or a path on a volume of the pod. Any number of jobs
                      may use it at once.'
                    maxLength: 1024
                    type: string
                    x-kubernetes-validations:
                    - messageExpression: '''%s is none of pvc://claim/path, /path and ./path''.format([self])'
                      rule: self.matches('^(pvc://[a-z0-9]([-a-z0-9.]*[a-z0-9])?(/.*)?|[.]{0,2}/.*)$')
                    - messageExpression: '''%s climbs out with ..; give the path itself''.format([self])'
                      rule: '!self.matches(''://(.*/)?[.][.](/|$)'')'
                required:
                - uri
                type: object
              secrets:
                description: The Secrets with credentials for the Hub, buckets and trackers. Their values go to the job's
                  pods alone.
                properties:
                  huggingFace:
                    properties:
                      name:
                        description: A Secret in the job's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      key:
                        description: 'The Secret''s key that holds the token. Default: token.'
                        maxLength: 253
                        pattern: ^[-A-Za-z0-9_.]+$
                        type: string
                    required:
                    - name
                    type: object
                    description: A Secret with a Hugging Face token, for gated and private models and data sets, and for output.hub.
                  s3:
                    properties:
                      name:
                        description: A Secret in the job's namespace. Each of its keys becomes an environment variable.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                    description: A Secret for s3:// URIs, with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_ENDPOINT_URL
                      and the like. Unless set, the pod's own cloud identity is used.
                  gcs:
                    properties:
                      name:
                        description: A Secret in the job's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      key:
                        description: 'The Secret''s key that holds the file. Default: key.json.'
                        maxLength: 253
                        pattern: ^[-A-Za-z0-9_.]+$
                        type: string
                    required:
                    - name
                    type: object
                    description: A Secret for gs:// URIs, with a service account's key file. Unless set, the pod's own cloud
                      identity is used.
                  azure:
                    properties:
                      name:
                        description: A Secret in the job's namespace. Each of its keys becomes an environment variable.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                    description: A Secret for az:// URIs, with AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME
                      and a key or a SAS token.
                  mlflow:
                    properties:
                      name:
                        description: A Secret in the job's namespace. Each of its keys becomes an environment variable.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                    description: A Secret for reporting.mlflow, with MLFLOW_TRACKING_TOKEN, or DATABRICKS_HOST and DATABRICKS_TOKEN,
                      and the like.
                  wandb:
                    properties:
                      name:
                        description: A Secret in the job's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      key:
                        description: 'The Secret''s key that holds the token. Default: token.'
                        maxLength: 253
                        pattern: ^[-A-Za-z0-9_.]+$
                        type: string
                    required:
                    - name
                    type: object
                    description: A Secret with a Weights & Biases API key, for reporting.wandb.
                  ytsaurus:
                    properties:
                      name:
                        description: A Secret in the job's namespace.
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                        type: string
                      key:
                        description: 'The Secret''s key that holds the token. Default: token.'
                        maxLength: 253
                        pattern: ^[-A-Za-z0-9_.]+$
                        type: string
                    required:
                    - name
                    type: object
                    description: A Secret with a YTsaurus token, for yt:// URIs.
                type: object
              image:
                maxLength: 1024
                pattern: ^[!-~]+$
                type: string
                description: The container image of the job's pods. Unless set, the trainer image that the Helm chart names
                  for compute.accelerator. Build your own from that one, since it must be of the operator's release.
              env:
                description: Environment variables for the job's pods, as in a container's env.
                items:
                  properties:
                    name:
                      description: The variable's name.
                      maxLength: 256
                      pattern: ^[ -<>-~]+$
                      type: string
                    value:
                      type: string
                      description: The variable's value.
                    valueFrom:
                      type: object
                      description: Where the variable's value comes from, such as a secretKeyRef, as in a container's env.
                      x-kubernetes-preserve-unknown-fields: true
                  required:
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: value and valueFrom are both set; keep one
                    rule: '!(has(self.value) && has(self.valueFrom))'
                maxItems: 256
                type: array
              envFrom:
                description: ConfigMaps and Secrets whose keys become environment variables of the job's pods, as in a container's
                  envFrom.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxItems: 64
                type: array
              podTemplate:
                description: A partial pod template, applied to the training pods as a strategic merge patch. Name the container
                  `trainer`. The CPU pods that prepare the data and publish the model take it too, less its resources and,
                  usually, placement.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              cpuPodTemplate:
                description: A partial pod template like podTemplate, but only for the CPU pods that prepare the data and
                  publish the model.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              schedule:
                maxLength: 256
                pattern: ^[ -~]+$
                type: string
                description: When to train again, in CronJob's format, such as "0 2 * * *". At each such time a new run begins
                  if the rows, the model, its teacher, the first adapter or the rewards have changed. The first run begins
                  at once.
              timeZone:
                maxLength: 64
                pattern: ^[A-Za-z][-+A-Za-z0-9_/]*$
                type: string
                description: The time zone of schedule, such as Europe/Berlin. Unless set, UTC.
              suspend:
                description: 'Pause the job: save a checkpoint and release the devices. Training resumes when this is false
                  again. Default: false.'
                type: boolean
              backoffLimit:
                description: 'How many crashes and stalls are retried before the job fails. Evictions do not count. Default:
                  3.'
                exclusiveMaximum: true
                minimum: 0
                type: integer
                maximum: 2147483648
              maxRunSeconds:
                exclusiveMaximum: true
                minimum: 1
                type: integer
                description: The seconds that the job may hold devices, summed over all restarts. Then it saves a checkpoint
                  and fails.
                maximum: 2147483648
              startDeadlineSeconds:
                exclusiveMaximum: true
                minimum: 1
                type: integer
                description: Fail if the pods are not all running this many seconds after they were created, or admitted by
                  their queue.
                maximum: 2147483648
              stallSeconds:
                description: 'Treat a pod as stalled after this many seconds in which it has computed no batch and read or
                  written no data. It is then stopped, and retried within backoffLimit. Default: 900.'
                exclusiveMaximum: true
                minimum: 1
                type: integer
                maximum: 2147483648
              ttlSecondsAfterFinished:
                exclusiveMaximum: true
                minimum: 0
                type: integer
                description: Delete this FineTuneJob this many seconds after it has finished. Its output stays. Do not set
                  it on a job that is applied from Git, which would create it again.
                maximum: 2147483648
            required:
            - model
            - dataset
            - output
            type: object
            x-kubernetes-validations:
            - message: dataset.teacher writes answers to learn, which only method sft does; remove one of them
              rule: '!has(self.dataset.teacher) || !has(self.method) || self.method == ''sft'''
            - message: reporting.evalEverySteps has nothing to evaluate; set dataset.eval
              rule: has(self.dataset.eval) || !has(self.reporting) || !has(self.reporting.evalEverySteps)
            - message: checkpoints.useBest needs an eval loss; set dataset.eval
              rule: has(self.dataset.eval) || !has(self.checkpoints) || !has(self.checkpoints.useBest) || !self.checkpoints.useBest
            - message: evaluation needs held-out rows; set dataset.eval
              rule: has(self.dataset.eval) || !has(self.evaluation) || (has(self.evaluation.gate) && size(self.evaluation.gate)
                == 0 && (!has(self.evaluation.scorers) || size(self.evaluation.scorers) == 0) && (!has(self.evaluation.suites)
                || size(self.evaluation.suites) == 0))
            - message: training.earlyStopping needs an eval loss; set dataset.eval
              rule: has(self.dataset.eval) || !has(self.training) || !has(self.training.earlyStopping)
            - message: 'model.quantization freezes the weights, so it needs an adapter; add `lora: {}`'
              rule: has(self.lora) || !has(self.model.quantization) || self.model.quantization == 'none'
            - message: ZeRO-3 cannot split 8bit weights; set model.quantization to 4bit, or use deepspeed.stage 2 or lower
              rule: '!has(self.model.quantization) || self.model.quantization != ''8bit'' || !has(self.deepspeed) || ((!has(self.deepspeed.stage)
                || self.deepspeed.stage < 3) && (!has(self.deepspeed.offload) || self.deepspeed.offload != ''all''))'
            - message: 'output.image.of is adapter, and the job trains none; add `lora: {}`, or set it to model'
              rule: '!has(self.output.image) || !has(self.output.image.of) || self.output.image.of != ''adapter'' || has(self.lora)'
            - message: 'output.image.of is gguf, and the job exports none; add `{format: gguf}` to output.exports'
              rule: '!has(self.output.image) || !has(self.output.image.of) || self.output.image.of != ''gguf'' || (has(self.output.exports)
                && self.output.exports.exists(each, each.format == ''gguf''))'
            - message: 'output.image.of is fp8, and the job exports none; add `{format: fp8}` to output.exports'
              rule: '!has(self.output.image) || !has(self.output.image.of) || self.output.image.of != ''fp8'' || (has(self.output.exports)
                && self.output.exports.exists(each, each.format == ''fp8''))'
            - messageExpression: '''schedule %s needs five fields, such as "0 2 * * *", or a word such as @daily; a time zone
                goes in timeZone''.format([self.schedule])'
              rule: '!has(self.schedule) || self.schedule.matches(''^ *(@[a-z]+|[^ =]+( +[^ ]+){4}) *$'')'
            - message: a GGUF export cannot be scored with grpo.tools; remove it, or export fp8
              rule: '!has(self.grpo) || !has(self.grpo.tools) || size(self.grpo.tools) == 0 || !has(self.output.exports) ||
                self.output.exports.all(each, each.format != ''gguf'')'
            - message: timeZone has no times to apply to; set schedule
              rule: has(self.schedule) || !has(self.timeZone)
            - message: schedule gives each run a folder of its own; remove runName, and use output.alias for a fixed path
              rule: '!has(self.schedule) || !has(self.runName)'
            - message: ttlSecondsAfterFinished would delete the job before its next time; remove it or schedule
              rule: '!has(self.schedule) || !has(self.ttlSecondsAfterFinished)'
            - message: output.alias and runName would be the same path; change one
              rule: '!has(self.runName) || !has(self.output.alias) || self.runName != self.output.alias'
            - messageExpression: '''training.precision fp16 does not run on compute.accelerator %s; use bf16 or fp32''.format([self.compute.accelerator])'
              rule: '!has(self.training) || !has(self.training.precision) || self.training.precision != ''fp16'' || !has(self.compute)
                || !has(self.compute.accelerator) || self.compute.accelerator == ''nvidia'''
            - messageExpression: '''training.optimizer %s has no kernels for compute.accelerator gaudi; use adamw''.format([self.training.optimizer])'
              rule: '!has(self.training) || !has(self.training.optimizer) || !self.training.optimizer.matches(''8bit|^paged_'')
                || !has(self.compute) || !has(self.compute.accelerator) || self.compute.accelerator != ''gaudi'''
            - messageExpression: '''the state of training.optimizer %s cannot be split anew; for compute.minNodes use adamw,
                or deepspeed.stage 0''.format([self.training.optimizer])'
              rule: '!has(self.compute) || !has(self.compute.minNodes) || !has(self.compute.nodes) || self.compute.minNodes
                >= self.compute.nodes || !has(self.training) || !has(self.training.optimizer) || self.training.optimizer in
                [''adamw'', ''adamw_torch'', ''adamw_torch_fused'', ''sgd'', ''adagrad'', ''rmsprop''] || (has(self.deepspeed)
                && has(self.deepspeed.stage) && self.deepspeed.stage == 0)'
            - messageExpression: '''method %s cannot split a row over devices; remove compute.sequenceParallel''.format([self.method])'
              rule: '!has(self.method) || self.method == ''sft'' || !has(self.compute) || !has(self.compute.sequenceParallel)
                || self.compute.sequenceParallel == 1'
            - message: 'dpo is set; add `method: dpo`'
              rule: '!has(self.dpo) || (has(self.method) && self.method == ''dpo'')'
            - message: 'kto is set; add `method: kto`'
              rule: '!has(self.kto) || (has(self.method) && self.method == ''kto'')'
            - message: 'grpo is set; add `method: grpo`'
              rule: '!has(self.grpo) || (has(self.method) && self.method == ''grpo'')'
            - message: 'distill is set; add `method: distill`'
              rule: '!has(self.distill) || (has(self.method) && self.method == ''distill'')'
            - message: method grpo has nothing to score a completion with; set grpo.rewards
              rule: has(self.grpo) || !has(self.method) || self.method != 'grpo'
            - message: method distill has no teacher; set distill.teacher.uri
              rule: has(self.distill) || !has(self.method) || self.method != 'distill'
            - messageExpression: '''dataset.packing does not apply to method %s; remove it''.format([self.method])'
              rule: '!has(self.method) || self.method == ''sft'' || !has(self.dataset.packing) || self.dataset.packing ==
                ''none'''
            - messageExpression: '''method %s learns from completions alone; remove dataset.lossOn''.format([self.method])'
              rule: '!has(self.method) || self.method == ''sft'' || !has(self.dataset.lossOn) || self.dataset.lossOn != ''all'''
            - messageExpression: '''method %s does not run on compute.accelerator gaudi; use nvidia or cpu''.format([self.method])'
              rule: '!has(self.method) || self.method == ''sft'' || !has(self.compute) || !has(self.compute.accelerator) ||
                self.compute.accelerator != ''gaudi'''
            - messageExpression: '''training.globalBatchSize %d counts completions; make it a multiple of grpo.numGenerations''.format([self.training.globalBatchSize])'
              rule: '!has(self.grpo) || !has(self.training) || !has(self.training.globalBatchSize) || self.training.globalBatchSize
                % (has(self.grpo.numGenerations) ? self.grpo.numGenerations : 8) == 0'
            - messageExpression: '''devices sample equal parts of a step; make training.globalBatchSize %d a multiple of the
                device count''.format([self.training.globalBatchSize])'
              rule: '!(has(self.grpo) || has(self.distill)) || !has(self.training) || !has(self.training.globalBatchSize)
                || !has(self.compute) || self.training.globalBatchSize % ((has(self.compute.nodes) ? self.compute.nodes :
                1) * (has(self.compute.devicesPerNode) ? self.compute.devicesPerNode : 1)) == 0'
            - message: 'format prompt has no answers to learn; set `method: grpo`'
              rule: '!(!has(self.method) || self.method == ''sft'') || ((!has(self.dataset.format) || self.dataset.format
                != ''prompt'') && (!has(self.dataset.eval) || (!has(self.dataset.eval.format) || self.dataset.eval.format
                != ''prompt'')) && (!has(self.dataset.sources) || self.dataset.sources.all(each, (!has(each.format) || each.format
                != ''prompt''))))'
            - message: method dpo needs format preference
              rule: '!has(self.method) || self.method == ''sft'' || self.method != ''dpo'' || ((!has(self.dataset.format)
                || self.dataset.format in [''auto'', ''preference'']) && (!has(self.dataset.eval) || (!has(self.dataset.eval.format)
                || self.dataset.eval.format in [''auto'', ''preference''])) && (!has(self.dataset.sources) || self.dataset.sources.all(each,
                (!has(each.format) || each.format in [''auto'', ''preference'']))))'
            - message: method grpo needs format prompt
              rule: '!has(self.method) || self.method == ''sft'' || self.method != ''grpo'' || ((!has(self.dataset.format)
                || self.dataset.format in [''auto'', ''prompt'']) && (!has(self.dataset.eval) || (!has(self.dataset.eval.format)
                || self.dataset.eval.format in [''auto'', ''prompt''])) && (!has(self.dataset.sources) || self.dataset.sources.all(each,
                (!has(each.format) || each.format in [''auto'', ''prompt'']))))'
            - message: method distill needs format prompt
              rule: '!has(self.method) || self.method == ''sft'' || self.method != ''distill'' || ((!has(self.dataset.format)
                || self.dataset.format in [''auto'', ''prompt'']) && (!has(self.dataset.eval) || (!has(self.dataset.eval.format)
                || self.dataset.eval.format in [''auto'', ''prompt''])) && (!has(self.dataset.sources) || self.dataset.sources.all(each,
                (!has(each.format) || each.format in [''auto'', ''prompt'']))))'
          status:
            description: How the job stands.
            properties:
              observedGeneration:
                description: The generation of the spec that this status describes.
                type: integer
                default: -1
              phase:
                description: Where the job is in its life. Succeeded and Failed are final until the spec is edited.
                enum:
                - Pending
                - Preparing
                - Queued
                - Starting
                - Running
                - Restarting
                - Publishing
                - Suspended
                - Succeeded
                - Failed
                type: string
              reason:
                type: string
                description: Why the job is in its phase, in one word. The manual's Troubleshooting page explains each.
              message:
                type: string
                description: What happened, and what to do about it.
              conditions:
                description: The phase as Kubernetes conditions, for kubectl wait and GitOps tools.
                items:
                  description: One aspect of the phase, in the form that kubectl wait and GitOps tools read.
                  properties:
                    type:
                      description: Ready, Reconciling and Stalled, as kstatus reads them; Complete, Failed and Suspended,
                        as on a Job.
                      type: string
                    status:
                      description: Whether the condition holds.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    reason:
                      description: The job's status.reason, whether the condition holds or not.
                      type: string
                    message:
                      description: The job's status.message if the condition holds, and otherwise empty.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that the condition describes.
                      type: integer
                    lastTransitionTime:
                      description: When the condition last changed between True and False.
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
              warnings:
                items:
                  description: A problem that the user should know of, though the job goes on.
                  properties:
                    reason:
                      description: The kind of warning, in one word. The manual's Troubleshooting page explains each.
                      maxLength: 64
                      pattern: ^[A-Za-z]+$
                      type: string
                    message:
                      description: What was found, and what to do about it.
                      maxLength: 2048
                      type: string
                  required:
                  - reason
                  - message
                  type: object
                maxItems: 16
                type: array
                description: Problems that you should know of, though the job goes on.
              run:
                description: 'The current run: its folder, and counts of its attempts and failures.'
                properties:
                  name:
                    description: The run folder's name.
                    type: string
                  uri:
                    description: The URI of the run folder, which holds the checkpoints, the metrics and the result.
                    type: string
                  image:
                    description: The trainer image of the run's latest attempt. After an upgrade, the next attempt takes the
                      new one.
                    type: string
                  tuning:
                    description: 'Which weights train: a LoRA adapter, or all of the model''s.'
                    enum:
                    - lora
                    - full
                    type: string
                  attempt:
                    description: The number of attempts begun so far. An attempt is one start of the training pods.
                    minimum: 0
                    type: integer
                  failures:
                    description: Crashes and stalls that count toward backoffLimit.
                    minimum: 0
                    type: integer
                  disruptions:
                    description: Attempts ended by an eviction, a deleted pod or a lost node.
                    minimum: 0
                    type: integer
                  lostSteps:
                    description: Steps that were made, and then made again from a checkpoint.
                    minimum: 0
                    type: integer
                  deviceSeconds:
                    description: The seconds for which the run has held devices, multiplied by the number of devices.
                    minimum: 0
                    type: integer
                  queuedSeconds:
                    description: The seconds that attempts have waited in a Kueue queue, not counting a wait that is still
                      going on.
                    minimum: 0
                    type: integer
                  transport:
                    type: string
                    description: The network transport over which the last attempt's ranks reached each other.
                  transforms:
                    items:
                      description: One change to the model for speed or memory, and whether it was applied.
                      properties:
                        name:
                          description: The name of an optimization that saves time or memory.
                          maxLength: 64
                          pattern: ^[A-Za-z]+$
                          type: string
                        applied:
                          description: Whether the optimization was applied.
                          type: boolean
                        reason:
                          maxLength: 200
                          type: string
                          description: Why the optimization was not applied.
                      required:
                      - name
                      - applied
                      type: object
                    maxItems: 16
                    type: array
                    description: The optimizations of the model for speed or memory, and whether the last attempt applied
                      each.
                required:
                - name
                - uri
                - image
                - tuning
                type: object
              facts:
                description: What the prepare step, which runs before training, found out about the model and the rows.
                properties:
                  parameters:
                    description: The number of parameters in the base model.
                    maximum: 17592186044416
                    minimum: 0
                    type: integer
                  trainableParameters:
                    description: The number of parameters that train.
                    maximum: 17592186044416
                    minimum: 0
                    type: integer
                  trains:
                    maxLength: 200
                    type: string
                    description: Which layers train, and which parts of the model stay frozen.
                  layers:
                    description: The number of layers in the model.
                    maximum: 4096
                    minimum: 0
                    type: integer
                  hiddenSize:
                    description: The model's hidden size.
                    maximum: 1048576
                    minimum: 0
                    type: integer
                  shape:
                    description: The sizes that decide the model's memory. If absent, those of a Llama of the same depth and
                      width are assumed.
                    properties:
                      vocabulary:
                        description: The number of tokens that the model knows.
                        maximum: 1073741824
                        minimum: 0
                        type: integer
                      tied:
                        description: Whether the input and the output embedding are one weight.
                        type: boolean
                      heads:
                        description: The number of attention heads in a layer.
                        maximum: 1073741824
                        minimum: 0
                        type: integer
                      attention:
                        description: The fastest attention that the architecture allows.
                        enum:
                        - paddingFree
                        - fused
                        - eager
                        type: string
                      attendsInBlocks:
                        type: boolean
                        description: Whether an eager attention holds the scores of only a block of queries at a time.
                      attentionDropout:
                        description: Whether attention drops weights in training.
                        type: boolean
                      hasDropout:
                        type: boolean
                        description: Whether any layer drops values in training, so that rows with the same start still differ
                          in it.
                      kept:
                        description: How many values per token a layer keeps for the backward pass, whichever weights train.
                        maximum: 1073741824
                        minimum: 0
                        type: integer
                      working:
                        maximum: 1073741824
                        minimum: 0
                        type: integer
                        description: How many values per token the largest layer holds at the peak of its backward pass.
                      cannotRecompute:
                        type: boolean
                        description: Whether the architecture lacks activation checkpointing.
                      balancesExperts:
                        type: boolean
                        description: Whether the model's config asks for a loss that balances its experts, which needs the
                          logits in chunks.
                      norms:
                        description: How many values per token pass through a layer's normalizations.
                        maximum: 1073741824
                        minimum: 0
                        type: integer
                      inputs:
                        description: How many values per token a layer's linear modules read. They keep those if they train.
                        maximum: 1073741824
                        minimum: 0
                        type: integer
                      cached:
                        maximum: 1073741824
                        minimum: 0
                        type: integer
                        description: How many values per token a layer's keys and values have, which it caches while it generates.
                      adapterInputs:
                        description: How many values per token a layer's adapters read, counted once for each adapter that
                          reads them.
                        maximum: 1073741824
                        minimum: 0
                        type: integer
                      adapterSharedInputs:
                        description: How many values per token a layer's adapters read, counted once even if several adapters
                          read them.
                        maximum: 1073741824
                        minimum: 0
                        type: integer
                      rebuilt:
                        maximum: 17592186044416
                        minimum: 0
                        type: integer
                        description: How many of a layer's weights are copied in each pass to add an adapter to them, as fused
                          experts are.
                      trainsEmbeddings:
                        description: Whether the embeddings train beside an adapter.
                        type: boolean
                      linearSides:
                        description: The input and output widths of all linear modules, summed. An adapter of rank 1 has that
                          many parameters.
                        maximum: 17592186044416
                        minimum: 0
                        type: integer
                      quantizable:
                        description: The parameters that model.quantization shrinks.
                        maximum: 17592186044416
                        minimum: 0
                        type: integer
                      active:
                        description: The parameters that each token is multiplied with.
                        maximum: 17592186044416
                        minimum: 0
                        type: integer
                      largestLayer:
                        description: The parameters of the largest layer.
                        maximum: 17592186044416
                        minimum: 0
                        type: integer
                      pixelBytes:
                        maximum: 17592186044416
                        minimum: 0
                        type: integer
                        description: The most bytes that one row's images take once the model's processor has made tensors
                          of them.
                      towerBytes:
                        maximum: 17592186044416
                        minimum: 0
                        type: integer
                        description: The peak bytes that the vision encoder holds for one row's images.
                      towerCallsVary:
                        type: boolean
                        description: Whether the vision encoder runs once for each image, which keeps ZeRO-3 from splitting
                          the weights.
                    required:
                    - vocabulary
                    - tied
                    - heads
                    - attention
                    - kept
                    - norms
                    - inputs
                    - linearSides
                    - quantizable
                    - active
                    - largestLayer
                    type: object
                  storedAs:
                    enum:
                    - mxfp4
                    - fp8
                    - 4bit
                    - 8bit
                    type: string
                    description: How the base model's files are quantized. 4bit and 8bit are bitsandbytes' formats, and stay
                      so in training.
                  downloadBytes:
                    description: The size of the model's download, in bytes.
                    maximum: 17592186044416
                    minimum: 0
                    type: integer
                  teacher:
                    description: 'For method distill: the teacher''s sizes.'
                    properties:
                      parameters:
                        description: The number of parameters in the teacher.
                        maximum: 17592186044416
                        minimum: 0
                        type: integer
                      active:
                        description: The teacher's parameters that each token is multiplied with.
                        maximum: 17592186044416
                        minimum: 0
                        type: integer
                      activationsPerToken:
                        description: How many values per token one of the teacher's layers computes.
                        maximum: 1073741824
                        minimum: 0
                        type: integer
                      gathered:
                        description: The parameters of the teacher's embedding and its largest layer, which ZeRO stage 3 holds
                          whole at once.
                        minimum: 0
                        type: integer
                      storedAs:
                        enum:
                        - mxfp4
                        - fp8
                        - 4bit
                        - 8bit
                        type: string
                        description: How the teacher's files are quantized.
                      downloadBytes:
                        description: The size of the teacher's download, in bytes.
                        maximum: 17592186044416
                        minimum: 0
                        type: integer
                    required:
                    - parameters
                    - active
                    - activationsPerToken
                    - gathered
                    - downloadBytes
                    type: object
                  needsMerging:
                    maxLength: 100
                    type: string
                    description: Why inference servers cannot load this adapter. If set, a merged model is saved too, if there
                      is room.
                  mergeBytes:
                    maximum: 17592186044416
                    minimum: 0
                    type: integer
                    description: The bytes of memory that merging the adapter takes, if that needs a whole layer at a time.
                  rows:
                    description: The number of training rows that were kept.
                    minimum: 0
                    type: integer
                  evalRows:
                    description: The number of evaluation rows that were kept.
                    minimum: 0
                    type: integer
                  teacherRows:
                    minimum: 0
                    type: integer
                    description: The number of training rows whose answer dataset.teacher wrote.
                  teacherRequests:
                    minimum: 0
                    type: integer
                    description: 'Only for `finetune plan`: the most new answers that a run would ask dataset.teacher for.'
                  dropped:
                    description: The number of training rows that were left out. The warning RowsDropped gives the causes.
                    minimum: 0
                    type: integer
                  truncated:
                    description: The number of training rows that were kept, but cut to dataset.maxLength.
                    minimum: 0
                    type: integer
                  tokens:
                    description: Tokens in the training rows.
                    minimum: 0
                    type: integer
                  learnedTokens:
                    minimum: 0
                    type: integer
                    description: The tokens in the training rows that count toward the loss.
                  images:
                    minimum: 0
                    type: integer
                    description: Images in the training rows, if there are any.
                  imageTokens:
                    minimum: 0
                    type: integer
                    description: The tokens that stand for images in the training rows.
                  imageBytes:
                    maximum: 17592186044416
                    minimum: 0
                    type: integer
                    description: The size of the run's copy of its images, in bytes.
                  tokensPerStep:
                    maximum: 17592186044416
                    minimum: 0
                    type: integer
                    description: Tokens in a step of the global batch, on average.
                  longestRow:
                    description: Tokens in the longest row, or packed sequence; for dpo, one side of a pair; with any sampled
                      completion.
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                    maximum: 2147483648
                  secondLongestRow:
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                    description: The most tokens of a row in any micro batch but a step's first, which gets the longest. Absent
                      if unknown.
                    maximum: 2147483648
                  lowestRowLimit:
                    exclusiveMaximum: true
                    minimum: 1
                    type: integer
                    description: What longestRow would be without the longest 1% of the rows. Absent if no more rows may be
                      dropped.
                    maximum: 2147483648
                  heaviestBatches:
                    description: The most tokens in any micro batch of the run, without padding, for micro batch sizes of
                      1, 2, 4 and so on.
                    items:
                      maximum: 17592186044416
                      minimum: 1
                      type: integer
                    maxItems: 9
                    type: array
                  sharedStarts:
                    description: Set if rows begin alike, as with a long system prompt, and the model can compute such a start
                      once.
                    properties:
                      alone:
                        description: The tokens of an average step if each row is a micro batch. The two sides of a pair still
                          share their prompt.
                        maximum: 17592186044416
                        minimum: 0
                        type: integer
                      together:
                        description: The tokens of an average step if it is one micro batch.
                        maximum: 17592186044416
                        minimum: 0
                        type: integer
                      heaviestBatches:
                        description: The most tokens in any micro batch, for micro batch sizes of 1, 2, 4 and so on.
                        items:
                          maximum: 17592186044416
                          minimum: 1
                          type: integer
                        maxItems: 9
                        type: array
                    required:
                    - alone
                    - together
                    type: object
                  globalBatchSize:
                    description: The rows in each optimizer step, over all devices. It is fixed for the run.
                    maximum: 1048576
                    minimum: 1
                    type: integer
                  totalSteps:
                    description: The number of optimizer steps in the run.
                    minimum: 0
                    type: integer
                  chosen:
                    description: Set if the data set is so small that the epochs and the batch, and perhaps the learning rate,
                      follow from it.
                    properties:
                      epochs:
                        description: The number of passes over the training rows.
                        maximum: 100
                        minimum: 1
                        type: integer
                      learningRate:
                        exclusiveMaximum: true
                        exclusiveMinimum: true
                        type: number
                        description: The peak learning rate. Absent if the spec sets it, or if every weight trains.
                        minimum: 0
                        maximum: 1
                    required:
                    - epochs
                    type: object
                  cpuRates:
                    description: 'For accelerator cpu: the speed of the machine that prepare ran on.'
                    properties:
                      cores:
                        description: The number of CPU cores that prepare probed.
                        maximum: 65536
                        minimum: 1
                        type: integer
                      operations:
                        description: The floating-point operations a second that the probed cores reach in a matrix product.
                        maximum: 9007199254740992
                        minimum: 1
                        type: integer
                      bandwidth:
                        description: The bytes of memory that the probed cores read and write in a second.
                        maximum: 9007199254740992
                        minimum: 1
                        type: integer
                      importSeconds:
                        description: The seconds of CPU time that prepare took to load its libraries.
                        maximum: 1000000
                        minimum: 0
                        type: number
                    required:
                    - cores
                    - operations
                    - bandwidth
                    - importSeconds
                    type: object
                  checkpointLayout:
                    description: The layout of the newest checkpoint that prepare found.
                    properties:
                      stage:
                        description: The ZeRO stage that the checkpoint was saved at; 0 is plain DDP.
                        maximum: 3
                        minimum: 0
                        type: integer
                      devices:
                        description: The number of devices that saved the checkpoint.
                        minimum: 0
                        type: integer
                    required:
                    - stage
                    - devices
                    type: object
                required:
                - parameters
                - trainableParameters
                - layers
                - hiddenSize
                - downloadBytes
                - rows
                - tokens
                - longestRow
                - globalBatchSize
                - totalSteps
                type: object
              plan:
                description: How the run is spread over its hardware.
                properties:
                  stage:
                    description: The ZeRO stage; 0 is plain DDP.
                    maximum: 3
                    minimum: 0
                    type: integer
                  offload:
                    description: 'What is kept in the host''s memory instead of the device''s: nothing, the optimizer, or
                      the weights too.'
                    enum:
                    - none
                    - optimizer
                    - all
                    type: string
                  devices:
                    minimum: 0
                    type: integer
                    description: The number of devices in all pods together.
                  nodes:
                    minimum: 0
                    type: integer
                    description: The number of pods in this attempt, which with compute.minNodes may be less than compute.nodes.
                  sequenceParallel:
                    minimum: 0
                    type: integer
                    description: The number of devices that each row is split over.
                  microBatchSize:
                    description: Rows that a device computes at once.
                    minimum: 0
                    type: integer
                  gradientAccumulation:
                    description: Micro batches per step on each device.
                    minimum: 0
                    type: integer
                  gradientCheckpointing:
                    description: Whether any activations are recomputed in the backward pass, to save memory.
                    type: boolean
                  recomputedLayers:
                    minimum: 0
                    type: integer
                    description: How many layers recompute their activations in the backward pass.
                  attendsInBlocks:
                    type: boolean
                    description: Whether attention is computed for a block of queries at a time, to save memory where no fused
                      kernel applies.
                  paddingFree:
                    description: Whether a micro batch's rows are joined into one sequence, rather than padded.
                    type: boolean
                  sharedTokens:
                    exclusiveMaximum: true
                    minimum: 0
                    type: number
                    description: 'If rows share their starts: the fraction of a step''s tokens that is not computed, because
                      another row has it.'
                    maximum: 1
                  wholeLogits:
                    description: Whether the loss takes the logits of all learned tokens at once, rather than in chunks.
                    type: boolean
                  logitsOnce:
                    type: boolean
                    description: Whether the loss and its gradient are computed together, in blocks, so that no logit is recomputed.
                  compile:
                    description: Whether torch.compile compiles the decoder's layers.
                    type: boolean
                  deviceMemoryBytes:
                    description: The estimated peak memory of each device, in bytes; on cpu, of each process.
                    minimum: 0
                    type: integer
                  memory:
                    description: The estimated peak memory of each device, by part.
                    properties:
                      weights:
                        description: The bytes on each device for the model's weights, with its adapter.
                        minimum: 0
                        type: integer
                      gradients:
                        description: The bytes on each device for the gradients.
                        minimum: 0
                        type: integer
                      optimizer:
                        description: The bytes on each device for the optimizer's state, and for what its step needs.
                        minimum: 0
                        type: integer
                      activations:
                        description: The bytes on each device for what the forward pass keeps for the backward pass.
                        minimum: 0
                        type: integer
                      loss:
                        description: The bytes on each device for the logits and their gradient.
                        minimum: 0
                        type: integer
                      communication:
                        description: The bytes on each device for buckets of gradients, and for weights that ZeRO-3 has gathered.
                        minimum: 0
                        type: integer
                      runtime:
                        description: The bytes on each device that the libraries need for themselves.
                        minimum: 0
                        type: integer
                    required:
                    - weights
                    - gradients
                    - optimizer
                    - activations
                    - loss
                    - communication
                    - runtime
                    type: object
                  hardware:
                    description: The devices and nodes that the plan was made for.
                    properties:
                      deviceBytes:
                        minimum: 0
                        type: integer
                        description: One device's memory, in bytes. On cpu, one process's share of its pod's memory.
                      source:
                        enum:
                        - spec
                        - nodes
                        - attempt
                        - machine
                        type: string
                        description: 'Where deviceBytes is from: the spec, the nodes'' labels, an attempt''s measurement,
                          or the local machine.'
                      nodeBytes:
                        minimum: 0
                        type: integer
                        description: The most bytes of memory that a pod could get on any of the job's nodes.
                      card:
                        maxLength: 32
                        type: string
                        description: The kind of card, if the nodes' labels name one that the forecast knows.
                      shared:
                        type: boolean
                        description: Whether the nodes share each card among pods, so that deviceBytes is one pod's part.
                    type: object
                  validFor:
                    description: The device sizes that this plan suits. An attempt that measures another size stops, and is
                      planned again.
                    properties:
                      least:
                        description: The least device memory, in bytes, that the plan fits in.
                        minimum: 0
                        type: integer
                      most:
                        minimum: 0
                        type: integer
                        description: The device memory, in bytes, above which a faster plan would fit.
                    required:
                    - least
                    type: object
                  doubtful:
                    description: True if no plan fits with a safe margin, so the one that needs the least memory is tried
                      anyway.
                    type: boolean
                  hostMemoryBytes:
                    description: The estimated peak memory of each pod, in bytes, with its shared memory.
                    minimum: 0
                    type: integer
                  cpu:
                    minimum: 0
                    type: integer
                    description: The cores that each pod requests.
                  scratchBytes:
                    description: The bytes of local disk that each pod needs.
                    minimum: 0
                    type: integer
                  graceSeconds:
                    description: The seconds that a stopping pod gets to save a checkpoint.
                    minimum: 0
                    type: integer
                  seconds:
                    minimum: 0
                    type: integer
                    description: The forecast seconds of the whole run on this plan, from its pods' start to the trained weights.
                  deviceSeconds:
                    minimum: 0
                    type: integer
                    description: The forecast seconds of the whole run, multiplied by the number of devices.
                  cost:
                    type: number
                    description: The forecast cost of the whole run, at compute.pricePerDeviceHour.
                  forecast:
                    properties:
                      basis:
                        description: Where the forecast's hardware speeds are from, such as the maker's figures for a card.
                        maxLength: 100
                        type: string
                      least:
                        description: The fewest seconds that the run is likely to take.
                        minimum: 0
                        type: integer
                      most:
                        description: The most seconds that the run is likely to take.
                        minimum: 0
                        type: integer
                    required:
                    - basis
                    - least
                    - most
                    type: object
                    description: The likely range around the forecast in plan.seconds, and what the forecast is based on.
                required:
                - stage
                - offload
                - microBatchSize
                - gradientAccumulation
                - gradientCheckpointing
                - deviceMemoryBytes
                - hostMemoryBytes
                - scratchBytes
                - graceSeconds
                type: object
              progress:
                description: How far training is.
                properties:
                  step:
                    description: Optimizer steps made.
                    minimum: 0
                    type: integer
                  totalSteps:
                    description: Optimizer steps in the run.
                    minimum: 0
                    type: integer
                  percent:
                    description: The steps made, as a percentage of all steps.
                    maximum: 100
                    minimum: 0
                    type: integer
                  epoch:
                    type: number
                    description: The passes over the training rows made so far, such as 1.5.
                  loss:
                    type: number
                    description: The mean training loss of the steps since the last line of metrics.jsonl.
                  evalLoss:
                    type: number
                    description: The last evaluation's loss per token; for dpo, per pair; for kto, per row; for grpo, the
                      mean reward, negated.
                  evalStep:
                    minimum: 0
                    type: integer
                    description: The step of the last evaluation; 0 is before training.
                  learningRate:
                    type: number
                    description: The last step's learning rate.
                  gradNorm:
                    type: number
                    description: The last step's gradient norm, before clipping.
                  tokensPerSecond:
                    type: number
                    description: The tokens trained in a second over all devices, not counting padding.
                  shareOfPeak:
                    type: number
                    description: 'Like model FLOPs utilization: the rate of multiplications with weights, as a fraction of
                      the devices'' peak.'
                  peakMemoryBytes:
                    minimum: 0
                    type: integer
                    description: The most bytes of memory that any device has held; on cpu, any process.
                  remainingSeconds:
                    minimum: 0
                    type: integer
                    description: The seconds of training that are left at the recent rate.
                  metrics:
                    maxProperties: 18
                    type: object
                    description: 'For any method but sft: the reward, the margin or more, as means since the last line of
                      metrics.jsonl.'
                    additionalProperties:
                      type: number
                  answers:
                    minimum: 0
                    type: integer
                    description: 'After training: the answers that the evaluation has generated so far, over all of its models.'
                  totalAnswers:
                    minimum: 0
                    type: integer
                    description: The number of answers that the evaluation needs in all.
                  updateTime:
                    pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}Z$
                    type: string
                    description: When the trainer measured this progress.
                required:
                - step
                - totalSteps
                - percent
                type: object
              transfer:
                description: The download or upload that the first pod is busy with.
                properties:
                  action:
                    description: What is being downloaded or uploaded.
                    maxLength: 64
                    type: string
                  bytes:
                    description: The bytes moved so far.
                    minimum: 0
                    type: integer
                  totalBytes:
                    description: The bytes to move in all.
                    minimum: 0
                    type: integer
                required:
                - action
                - bytes
                - totalBytes
                type: object
              teacher:
                description: How far dataset.teacher has got with the run's answers, and the tokens that they have cost.
                properties:
                  answers:
                    description: The teacher's replies so far, with those that were kept from earlier.
                    minimum: 0
                    type: integer
                  totalAnswers:
                    description: The number of different requests that the run has for the teacher.
                    minimum: 0
                    type: integer
                  newAnswers:
                    description: The replies that the latest prepare pod has asked the teacher for.
                    minimum: 0
                    type: integer
                  promptTokens:
                    description: The tokens that the teacher has read for all those replies, by its server's count.
                    minimum: 0
                    type: integer
                  completionTokens:
                    description: The tokens that the teacher has written for all those replies, by its server's count.
                    minimum: 0
                    type: integer
                type: object
              checkpoints:
                description: The run's newest checkpoint, and its best.
                properties:
                  latest:
                    description: The checkpoint that the run would resume from.
                    properties:
                      step:
                        description: The optimizer step after which the checkpoint was saved.
                        minimum: 0
                        type: integer
                      uri:
                        description: The URI of the checkpoint's folder.
                        maxLength: 2048
                        type: string
                      evalLoss:
                        type: number
                        description: The eval loss at the checkpoint's step, if it was measured.
                      time:
                        pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}Z$
                        type: string
                        description: When the operator first heard of the checkpoint.
                    required:
                    - step
                    - uri
                    type: object
                  best:
                    description: The checkpoint with the lowest eval loss.
                    properties:
                      step:
                        description: The optimizer step after which the checkpoint was saved.
                        minimum: 0
                        type: integer
                      uri:
                        description: The URI of the checkpoint's folder.
                        maxLength: 2048
                        type: string
                      evalLoss:
                        type: number
                        description: The eval loss at the checkpoint's step, if it was measured.
                      time:
                        pattern: ^[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}Z$
                        type: string
                        description: When the operator first heard of the checkpoint.
                    required:
                    - step
                    - uri
                    type: object
                type: object
              lastFailure:
                description: The last failure, even if it was retried.
                properties:
                  attempt:
                    minimum: 0
                    type: integer
                    description: The attempt that failed. Absent for prepare and publish.
                  rank:
                    minimum: 0
                    type: integer
                    description: The first rank that failed.
                  reason:
                    description: The cause of the failure, in one word. The manual's Troubleshooting page explains each.
                    maxLength: 64
                    pattern: ^[A-Za-z]+$
                    type: string
                  message:
                    description: What happened, and what to do about it.
                    maxLength: 2048
                    type: string
                  logTail:
                    maxLength: 2048
                    type: string
                    description: The last lines of the failed rank's log.
                required:
                - reason
                - message
                type: object
              result:
                description: The finished run's model, losses and scores.
                properties:
                  uri:
                    maxLength: 2048
                    type: string
                    description: The tuned model's or the adapter's folder.
                  alsoMerged:
                    type: boolean
                    description: Whether model/ has a merged model even without output.merge, because servers cannot load
                      the adapter.
                  steps:
                    description: Optimizer steps made.
                    minimum: 0
                    type: integer
                  trainLoss:
                    description: The mean training loss over all steps.
                    type: number
                  evalLoss:
                    type: number
                    description: The tuned model's eval loss.
                  baseEvalLoss:
                    type: number
                    description: The eval loss before training.
                  bestStep:
                    minimum: 0
                    type: integer
                    description: With checkpoints.useBest or training.earlyStopping, the step whose weights are the result.
                  samples:
                    description: The answers to output.samples. In the status they are cut to fit; result.json has them whole.
                    items:
                      description: One prompt of output.samples, with its answers before and after training.
                      properties:
                        prompt:
                          description: A prompt from output.samples.
                          type: string
                        before:
                          type: string
                          description: The base model's answer. Absent if the prompt was added after training began.
                        after:
                          type: string
                          description: The tuned model's answer.
                      required:
                      - prompt
                      type: object
                    maxItems: 16
                    type: array
                  scores:
                    items:
                      description: One metric of an evaluation, for each model that answered.
                      properties:
                        metric:
                          description: 'The name of the metric: evalLoss, or one that a scorer gives.'
                          maxLength: 100
                          type: string
                        tuned:
                          description: The metric's mean for the tuned model.
                          type: number
                        base:
                          type: number
                          description: The metric's mean for the model before training.
                        prompted:
                          type: number
                          description: The metric's mean for the model before training, when it is shown some training rows
                            and the class labels.
                        alias:
                          type: number
                          description: The metric's mean for the run that output.alias pointed to, on the rows that it has
                            not trained on.
                        teacher:
                          type: number
                          description: The metric's mean for dataset.teacher or distill.teacher, on the rows that it has answered.
                        teacherRows:
                          minimum: 0
                          type: integer
                          description: The number of rows that the teacher's mean is taken over, if it has failed to answer
                            some.
                        isAgreement:
                          type: boolean
                          description: True if the teacher wrote expected answers, so that the metric measures agreement with
                            it, and not accuracy.
                        aliasRows:
                          minimum: 0
                          type: integer
                          description: The number of rows that the alias's mean is taken over, if it has trained on some of
                            the tuned model's.
                        tunedOnAliasRows:
                          type: number
                          description: The tuned model's mean on just those rows, which is the figure to compare with the
                            alias's.
                        low:
                          type: number
                          description: The low end of the 95% confidence interval of the tuned model's mean.
                        high:
                          type: number
                          description: The high end of the 95% confidence interval of the tuned model's mean.
                        rows:
                          description: The number of rows that the tuned model's mean is taken over.
                          minimum: 0
                          type: integer
                        scorerDigest:
                          maxLength: 16
                          type: string
                          description: A digest of the judge's rubric and model, or of the function's file. Scores compare
                            only if it is the same.
                      required:
                      - metric
                      - tuned
                      - rows
                      type: object
                    maxItems: 128
                    type: array
                    description: The evaluation's metrics. The status has as many as fit, the gate's among them; result.json
                      has all.
                  gate:
                    description: Whether the rules of evaluation.gate hold. With no rules, it is set only if training ruined
                      the model.
                    properties:
                      passed:
                        description: Whether every rule of evaluation.gate holds, so that the result may be published.
                        type: boolean
                      failures:
                        description: Each rule of the gate that does not hold, with its numbers.
                        items:
                          maxLength: 2048
                          type: string
                        maxItems: 65
                        type: array
                      unchecked:
                        type: boolean
                        description: True while the gate's rules have yet to be checked. Such a gate has not passed.
                      note:
                        maxLength: 200
                        type: string
                        description: A remark, such as that the alias did not exist yet, or that it still points to this run,
                          which has now failed.
                    required:
                    - passed
                    type: object
                  ruin:
                    description: Set if training changed no weight, or clearly made the model worse, whether or not that fails
                      the gate.
                    properties:
                      reason:
                        description: 'Why the run is of no use: NothingLearned or ModelGotWorse.'
                        maxLength: 64
                        pattern: ^[A-Za-z]+$
                        type: string
                      message:
                        description: The numbers that show the run to be of no use, and what to do about it.
                        maxLength: 2048
                        type: string
                    required:
                    - reason
                    - message
                    type: object
                  exports:
                    items:
                      description: A file that was tried for output.exports.
                      properties:
                        format:
                          description: The export's file format.
                          enum:
                          - gguf
                          - fp8
                          type: string
                        quantization:
                          pattern: ^[a-z0-9_]{1,16}$
                          type: string
                          description: How a GGUF file's weights are stored.
                        passed:
                          description: Whether the export passes the gate. Only then is it delivered.
                          type: boolean
                        uri:
                          maxLength: 2048
                          type: string
                          description: The export's folder.
                        bytes:
                          minimum: 0
                          type: integer
                          description: The size of the export's weights.
                        scores:
                          description: The scores of the export's own answers, each in `tuned`. The status has as many as
                            fit; result.json has all.
                          items:
                            description: One metric of an evaluation, for each model that answered.
                            properties:
                              metric:
                                description: 'The name of the metric: evalLoss, or one that a scorer gives.'
                                maxLength: 100
                                type: string
                              tuned:
                                description: The metric's mean for the tuned model.
                                type: number
                              base:
                                type: number
                                description: The metric's mean for the model before training.
                              prompted:
                                type: number
                                description: The metric's mean for the model before training, when it is shown some training
                                  rows and the class labels.
                              alias:
                                type: number
                                description: The metric's mean for the run that output.alias pointed to, on the rows that
                                  it has not trained on.
                              teacher:
                                type: number
                                description: The metric's mean for dataset.teacher or distill.teacher, on the rows that it
                                  has answered.
                              teacherRows:
                                minimum: 0
                                type: integer
                                description: The number of rows that the teacher's mean is taken over, if it has failed to
                                  answer some.
                              isAgreement:
                                type: boolean
                                description: True if the teacher wrote expected answers, so that the metric measures agreement
                                  with it, and not accuracy.
                              aliasRows:
                                minimum: 0
                                type: integer
                                description: The number of rows that the alias's mean is taken over, if it has trained on
                                  some of the tuned model's.
                              tunedOnAliasRows:
                                type: number
                                description: The tuned model's mean on just those rows, which is the figure to compare with
                                  the alias's.
                              low:
                                type: number
                                description: The low end of the 95% confidence interval of the tuned model's mean.
                              high:
                                type: number
                                description: The high end of the 95% confidence interval of the tuned model's mean.
                              rows:
                                description: The number of rows that the tuned model's mean is taken over.
                                minimum: 0
                                type: integer
                              scorerDigest:
                                maxLength: 16
                                type: string
                                description: A digest of the judge's rubric and model, or of the function's file. Scores compare
                                  only if it is the same.
                            required:
                            - metric
                            - tuned
                            - rows
                            type: object
                          maxItems: 128
                          type: array
                      required:
                      - format
                      - passed
                      type: object
                    maxItems: 4
                    type: array
                    description: The files that were tried for output.exports, in that order.
                  image:
                    maxLength: 400
                    type: string
                    description: The image that was pushed for output.image, by its digest.
                  mlflowRunId:
                    maxLength: 64
                    type: string
                    description: The ID of the run in MLflow.
                  registeredVersion:
                    maxLength: 32
                    type: string
                    description: The version of the model that was registered in MLflow.
                required:
                - steps
                - trainLoss
                type: object
              published:
                description: The run that this job has published last, which its followers serve. It stays while later runs
                  fail.
                properties:
                  run:
                    description: The run folder's name.
                    type: string
                  uri:
                    description: The tuned model's or the adapter's folder.
                    type: string
                  alsoMerged:
                    type: boolean
                    description: Whether model/ beside that adapter has it merged, because servers cannot load it.
                  exportUri:
                    type: string
                    description: The folder of the first of output.exports.
                  time:
                    description: When the job came to this run.
                    type: string
                required:
                - run
                - uri
                - time
                type: object
              followers:
                items:
                  description: A Deployment, StatefulSet or InferenceService that rolls to each published run.
                  properties:
                    kind:
                      description: The follower's kind.
                      type: string
                    name:
                      description: The follower's name.
                      type: string
                    run:
                      type: string
                      description: The run that the follower's spec names.
                    ready:
                      description: Whether all of the follower's pods serve the published run.
                      type: boolean
                    message:
                      type: string
                      description: Why the follower cannot be moved, or does not get ready.
                    earlierRuns:
                      description: Runs that its pods may still serve, since its rollout is not done. output.keepRuns keeps
                        them.
                      items:
                        type: string
                      type: array
                  required:
                  - kind
                  - name
                  - ready
                  type: object
                type: array
                description: The servers that follow this job by the label finetune.dev/follows; at most 32 are listed.
              nextRunTime:
                type: string
                description: The next time of spec.schedule. It is in the past while a run or a suspension holds that time
                  up.
              startTime:
                type: string
                description: When the run began.
              completionTime:
                type: string
                description: When the job succeeded or failed.
              display:
                description: The text of the columns that kubectl get shows.
                properties:
                  progress:
                    description: 'The PROGRESS column of kubectl get: the step, and any transfer or evaluation that is under
                      way.'
                    type: string
                  loss:
                    type: string
                    description: 'The LOSS column of kubectl get: the recent training loss.'
                  eta:
                    type: string
                    description: 'The ETA column of kubectl get: the training time that is left.'
                  score:
                    type: string
                    description: 'The SCORE column of kubectl get: the evaluation''s first metric.'
                required:
                - progress
                type: object
              ledger:
                description: The operator's own records, kept here so that it can restart at any moment. They may change in
                  any release.
                properties:
                  hardware:
                    description: What is known of the job's devices and nodes.
                    properties:
                      deviceBytes:
                        minimum: 0
                        type: integer
                        description: One device's memory, in bytes. On cpu, one process's share of its pod's memory.
                      source:
                        enum:
                        - spec
                        - nodes
                        - attempt
                        - machine
                        type: string
                        description: 'Where deviceBytes is from: the spec, the nodes'' labels, an attempt''s measurement,
                          or the local machine.'
                      nodeBytes:
                        minimum: 0
                        type: integer
                        description: The most bytes of memory that a pod could get on any of the job's nodes.
                      card:
                        maxLength: 32
                        type: string
                        description: The kind of card, if the nodes' labels name one that the forecast knows.
                      shared:
                        type: boolean
                        description: Whether the nodes share each card among pods, so that deviceBytes is one pod's part.
                    type: object
                  leanerThan:
                    minimum: 0
                    type: integer
                    description: The bytes on each device that the next plan must stay under, because a device ran out of
                      memory.
                  rowLimit:
                    minimum: 0
                    type: integer
                    description: The tokens of the longest row that the devices hold, if prepare is to drop a few longer ones.
                  aliasMoves:
                    description: Times that output.alias moved to a run which this one had not been compared with.
                    minimum: 0
                    type: integer
                  inputChanges:
                    description: Times that an attempt found its inputs replaced, and went back to prepare.
                    minimum: 0
                    type: integer
                  podOoms:
                    description: Times that a training pod ran out of memory.
                    minimum: 0
                    type: integer
                  what:
                    description: The hash of the fields that say what is trained. When it changes, a new run begins.
                    type: string
                  how:
                    description: The hash of the fields that say how the job runs. When it changes, the run restarts from
                      its checkpoint.
                    type: string
                  changedDefaults:
                    description: For each field whose default a release has changed, whether the spec sets it. The hashes
                      cannot tell that.
                    type: object
                    additionalProperties:
                      type: boolean
                  runNumber:
                    description: The number of runs that this FineTuneJob has begun.
                    minimum: 0
                    type: integer
                  scheduledUntil:
                    type: integer
                    description: The Unix time up to which the times of spec.schedule have been served.
                  check:
                    description: The check of a scheduled job's inputs, from when it is due until it has an answer.
                    properties:
                      takesNewest:
                        description: Whether the job is new, and so goes on from its newest run even if the inputs have changed
                          since.
                        type: boolean
                      earlier:
                        description: How the current run has ended, which stands again if its inputs are unchanged.
                        properties:
                          phase:
                            description: The value for status.phase.
                            enum:
                            - Pending
                            - Preparing
                            - Queued
                            - Starting
                            - Running
                            - Restarting
                            - Publishing
                            - Suspended
                            - Succeeded
                            - Failed
                            type: string
                          reason:
                            description: The value for status.reason.
                            type: string
                          message:
                            description: The value for status.message.
                            type: string
                        required:
                        - phase
                        - reason
                        - message
                        type: object
                      dueAt:
                        type: integer
                        description: The Unix time of the schedule that the check is made for.
                    type: object
                  checks:
                    description: Times that the inputs were checked for this run.
                    minimum: 0
                    type: integer
                  prepares:
                    description: Times that prepare was started for this run.
                    minimum: 0
                    type: integer
                  publishes:
                    description: Times that publish was started for this run.
                    minimum: 0
                    type: integer
                  publishFailures:
                    description: The failures of publish pods, or of one check's. They count toward backoffLimit apart from
                      those of training.
                    minimum: 0
                    type: integer
                  trained:
                    enum:
                    - Completed
                    - Adopted
                    type: string
                    description: 'Set once the run has its weights: Completed if it trained them, and Adopted if its folder
                      had them already.'
                  trainedEarlier:
                    enum:
                    - Completed
                    - Adopted
                    type: string
                    description: The value of `trained` while a finished run goes through prepare and an attempt again, to
                      be evaluated.
                  evaluation:
                    type: string
                    description: The hash of spec.evaluation as prepare last checked it.
                  published:
                    type: string
                    description: The hash of the spec's publishing fields as they were last published.
                  remarks:
                    description: Sentences for the final message, by topic.
                    type: object
                    additionalProperties:
                      type: string
                  results:
                    description: What each job:// URI stands for in this run.
                    type: object
                    additionalProperties:
                      type: string
                  preparedFor:
                    type: string
                    description: The hash of the operator's release and spec.image, as they were when prepare last started.
                  refusedImage:
                    type: string
                    description: A trainer image that proved to be of another release than the operator. No further pod is
                      given it.
                  cpuImage:
                    type: string
                    description: The operator's trainer image for pods with no device, with which the finetune command reads
                      the run folder.
                  workload:
                    description: The pods that the job may have now. The operator removes all others.
                    properties:
                      role:
                        description: 'What the workload''s pods do: check the inputs, prepare, train, wait as a standby, or
                          publish.'
                        enum:
                        - check
                        - prepare
                        - train
                        - standby
                        - publish
                        type: string
                      name:
                        description: The name of the workload's Kubernetes objects.
                        type: string
                      size:
                        description: The number of pods in the workload.
                        minimum: 0
                        type: integer
                      image:
                        description: The trainer image of the workload's pods.
                        type: string
                      backend:
                        enum:
                        - StatefulSet
                        - JobSet
                        - PyTorchJob
                        type: string
                        description: 'For an attempt: the kind of object that runs its pods, from compute.backend.'
                      publishing:
                        type: string
                        description: The hash of the spec's publishing fields, as a prepare pod checks them or a publish pod
                          applies them.
                      podUids:
                        description: The UID that each pod had when it was first seen, by the pod's name. Another UID means
                          that it was replaced.
                        type: object
                        additionalProperties:
                          type: string
                      createdAt:
                        description: When the workload was asked for, in Unix time.
                        type: integer
                      started:
                        description: Whether all of the workload's pods have run.
                        type: boolean
                      origin:
                        description: Which checkpoint the attempt resumed from, in the words of status.message.
                        type: string
                      partlyPlacedSince:
                        type: integer
                        description: The Unix time since which some of the workload's pods have a node and others have none.
                      placedSince:
                        type: integer
                        description: The Unix time since which all of the workload's pods have a node, while some have yet
                          to run.
                      awaitsNodes:
                        description: Whether an autoscaler may be bringing nodes for the pods that have none.
                        type: boolean
                      queueAccount:
                        type: string
                        description: What Kueue last said about why the workload waits.
                      queueIsUnavailable:
                        description: Whether the workload's Kueue queue cannot admit it at all, as when the queue does not
                          exist.
                        type: boolean
                      claimsNoAccelerator:
                        description: Whether podTemplate's resource claims are all for things other than accelerators, such
                          as network cards.
                        type: boolean
                      takesDevices:
                        description: Whether prepare asks for the devices too, so that a new volume is made in their zone.
                        type: boolean
                      deviceNodes:
                        description: The zones and host names of the nodes that have the devices. Prepare runs there to bind
                          a new volume.
                        type: object
                        additionalProperties:
                          items:
                            type: string
                          type: array
                      unexplainedSince:
                        type: integer
                        description: The Unix time at which a rank lost a peer for a cause that is not known yet.
                      hasStepped:
                        description: Whether the attempt has made a step beyond the checkpoint that it resumed from.
                        type: boolean
                    required:
                    - role
                    - name
                    - size
                    - image
                    - createdAt
                    type: object
                  sizing:
                    description: How a job with compute.minNodes has shrunk and grown.
                    properties:
                      nodes:
                        minimum: 0
                        type: integer
                        description: The number of pods for the next attempt, while that is less than compute.nodes.
                      standby:
                        description: Idle pods that wait for nodes beside an attempt that lacks some. When they run, the job
                          can grow.
                        properties:
                          name:
                            description: The name of the standby's Kubernetes objects.
                            type: string
                          size:
                            description: The number of idle pods in the standby.
                            minimum: 0
                            type: integer
                          placedSince:
                            type: integer
                            description: The Unix time since which at least one standby pod has a node.
                          ready:
                            description: The number of standby pods that run.
                            minimum: 0
                            type: integer
                          readySince:
                            type: integer
                            description: The Unix time at which the number of running standby pods last changed.
                        required:
                        - name
                        - size
                        type: object
                      standbys:
                        description: The number of standbys that have been asked for.
                        minimum: 0
                        type: integer
                      grownAt:
                        type: integer
                        description: The Unix time at which the job last grew, unless it has shrunk since.
                      shortGrowths:
                        description: How many times in a row the job had to shrink soon after it grew.
                        minimum: 0
                        type: integer
                      growAfter:
                        type: integer
                        description: The Unix time before which the job does not try to grow again.
                    type: object
                  verdict:
                    description: How the job has ended. The status shows it once the pods are gone.
                    properties:
                      phase:
                        description: The value for status.phase.
                        enum:
                        - Pending
                        - Preparing
                        - Queued
                        - Starting
                        - Running
                        - Restarting
                        - Publishing
                        - Suspended
                        - Succeeded
                        - Failed
                        type: string
                      reason:
                        description: The value for status.reason.
                        type: string
                      message:
                        description: The value for status.message.
                        type: string
                    required:
                    - phase
                    - reason
                    - message
                    type: object
                  specUnreadable:
                    description: Whether the job failed because its spec could not be read.
                    type: boolean
                  interruption:
                    description: Why the last workload ended, shown until the next one starts.
                    properties:
                      phase:
                        description: The value for status.phase.
                        enum:
                        - Pending
                        - Preparing
                        - Queued
                        - Starting
                        - Running
                        - Restarting
                        - Publishing
                        - Suspended
                        - Succeeded
                        - Failed
                        type: string
                      reason:
                        description: The value for status.reason.
                        type: string
                      message:
                        description: The value for status.message.
                        type: string
                    required:
                    - phase
                    - reason
                    - message
                    type: object
                  retryAt:
                    type: integer
                    description: The Unix time before which the next workload does not start.
                  waitingSince:
                    type: integer
                    description: The Unix time from which startDeadlineSeconds is counted.
                  queuedSince:
                    type: integer
                    description: The Unix time since which the workload waits in its Kueue queue.
                  heldSince:
                    type: integer
                    description: The Unix time up to which the devices that are held have been counted in deviceSeconds and
                      runSeconds.
                  heldDevices:
                    description: The number of devices that the run's pods hold now.
                    minimum: 0
                    type: integer
                  runSeconds:
                    description: The seconds for which the run has held devices, as counted toward maxRunSeconds.
                    minimum: 0
                    type: integer
                  fruitlessDisruptions:
                    description: Disruptions in a row with no new checkpoint.
                    minimum: 0
                    type: integer
                  checkpointAtDisruption:
                    description: 'The progress at the last disruption: the newest checkpoint''s step plus the evaluation''s
                      answers.'
                    minimum: 0
                    type: integer
                  wasPartlyPlaced:
                    description: Whether the last attempt was ended because only some of its pods found a node.
                    type: boolean
                  lackedDisk:
                    description: Whether a node has run short of disk, after which the pods request theirs.
                    type: boolean
                  prepareOoms:
                    description: Times that the prepare or the publish pod ran out of memory.
                    minimum: 0
                    type: integer
                required:
                - what
                - how
                type: object
            type: object
            default: {}
        x-kubernetes-validations:
        - rule: self.metadata.name.size() <= 63
          message: metadata.name becomes a label; keep it to 63 characters
