! The models' calls that take a communicator or an array of one kind.
module sherd_fortran_models
    use sherd_fortran_base
    implicit none
    private
    public :: sherd_mlp_create, sherd_mlp_create_dry, sherd_mlp_set_scales, sherd_mlp_scales, sherd_gpt2_train, &
              sherd_gpt2_evaluate, sherd_gpt2_train_labelled, sherd_gpt2_evaluate_labelled, sherd_gpt2_generate
    public :: check_batch, has_assumed_size

    interface sherd_mlp_create
        module procedure create_from_integer, create_from_f08
    end interface
contains
    subroutine note_widths(model, widths)
        type(sherd_mlp), intent(inout) :: model
        integer, intent(in) :: widths(:)
        if (.not. c_associated(model%handle)) return
        model%inputs = widths(1)
        model%outputs = widths(size(widths))
    end subroutine

    subroutine create_from_integer(comm, config, widths, model, ierr)
        integer(c_int), intent(in) :: comm
        type(sherd_config), intent(in) :: config
        integer, intent(in) :: widths(:)
        type(sherd_mlp), intent(out) :: model
        integer, intent(out), optional :: ierr
        call report(c_sherd_mlp_create_fint(comm, config%handle, size(widths), int(widths, c_int64_t), &
                                            model%handle), ierr)
        call note_widths(model, widths)
    end subroutine

    subroutine create_from_f08(comm, config, widths, model, ierr)
        type(MPI_Comm), intent(in) :: comm
        type(sherd_config), intent(in) :: config
        integer, intent(in) :: widths(:)
        type(sherd_mlp), intent(out) :: model
        integer, intent(out), optional :: ierr
        call create_from_integer(comm%MPI_VAL, config, widths, model, ierr)
    end subroutine

    subroutine sherd_mlp_create_dry(config, rank, ranks, nodes, widths, model, ierr)
        type(sherd_config), intent(in) :: config
        integer, intent(in) :: rank, ranks, nodes, widths(:)
        type(sherd_mlp), intent(out) :: model
        integer, intent(out), optional :: ierr
        call report(c_sherd_mlp_create_dry(config%handle, rank, ranks, nodes, size(widths), &
                                           int(widths, c_int64_t), model%handle), ierr)
        call note_widths(model, widths)
    end subroutine

    integer(c_int64_t) function size_in_c(array) bind(c, name="")
        type(*), intent(in) :: array(..)
        size_in_c = size(array, kind=c_int64_t)
    end function

    ! gfortran gives an empty temporary a negative size too, but not in a C descriptor.
    logical function has_assumed_size(array)
        type(*), intent(in) :: array(..)
        has_assumed_size = size(array, kind=c_int64_t) < 0
        if (has_assumed_size) has_assumed_size = size_in_c(array) < 0
    end function

    ! The first extent of an array is its features, and the others are its samples.
    integer function count_samples(what, width, extents, samples) result(status)
        character(*), intent(in) :: what
        integer, intent(in) :: width
        integer(c_int64_t), intent(in) :: extents(:)
        integer(c_int64_t), intent(out) :: samples
        status = 0
        samples = product(max(extents(2:), 0_c_int64_t))
        if (product(extents(:min(size(extents), 1))) /= width) &
            status = refusal("the first extent of the "//what//" is", product(extents(:min(size(extents), 1))), &
                             ", but the model's width there is", int(width, c_int64_t))
    end function

    ! Whether the sample axes of `coarse` are those of `fine` with some neighbours merged, so that they pair up.
    logical function merges(coarse, fine)
        integer(c_int64_t), intent(in) :: coarse(:), fine(:)
        integer :: i, j
        merges = .true.
        do i = 2, size(coarse)
            merges = merges .and. any([(product(fine(2:j)) == product(coarse(2:i)), j=1, size(fine))])
        end do
    end function

    ! A model that was never created is left to C to refuse.
    integer function check_batch(model, inputs, outputs, samples) result(status)
        type(sherd_mlp), intent(in) :: model
        type(*), intent(in) :: inputs(..), outputs(..)
        integer(c_int64_t), intent(out) :: samples
        integer(c_int64_t) :: others
        character(256) :: message
        samples = 0
        status = 0
        if (.not. c_associated(model%handle)) return
        if (has_assumed_size(inputs) .or. has_assumed_size(outputs)) then
            status = c_sherd_set_error(SHERD_ERR_ARGUMENT, to_c("an assumed-size array such as x(3, *) does not "// &
                                                                "tell its samples; pass x(:, :n), with n at least 0"))
            return
        end if
        associate (input_shape => shape(inputs, c_int64_t), output_shape => shape(outputs, c_int64_t))
            status = count_samples("inputs", model%inputs, input_shape, samples)
            if (status == 0) status = count_samples("targets or outputs", model%outputs, output_shape, others)
            if (status /= 0) return
            if (others /= samples) then
                status = refusal("the inputs have", samples, " samples, but the other array has", others)
            else if (samples > 0 .and. .not. merges(input_shape, output_shape)) then
                if (merges(output_shape, input_shape)) return
                write (message, "(a, *(1x, g0))") "the samples do not pair up: the inputs' extents are", input_shape, &
                    "and the other array's are", output_shape
                status = c_sherd_set_error(SHERD_ERR_ARGUMENT, to_c(message))
            end if
        end associate
    end function

    integer function check_scales(model, side, mean, deviation) result(status)
        type(sherd_mlp), intent(in) :: model
        integer, intent(in) :: side
        real(c_double), intent(in) :: mean(:), deviation(:)
        integer :: width, given
        width = merge(model%inputs, model%outputs, side == SHERD_INPUTS)
        given = merge(size(deviation), size(mean), size(mean) == width)
        status = 0
        if (given /= width .and. c_associated(model%handle)) &
            status = refusal("an array of scales has", int(given, c_int64_t), " elements, not", int(width, c_int64_t))
    end function

    subroutine sherd_mlp_set_scales(model, side, mean, deviation, ierr)
        type(sherd_mlp), intent(in) :: model
        integer, intent(in) :: side
        real(c_double), intent(in) :: mean(:), deviation(:)
        integer, intent(out), optional :: ierr
        if (check_scales(model, side, mean, deviation) == 0) then
            call report(c_sherd_mlp_set_scales(model%handle, side, mean, deviation), ierr)
        else
            call report(c_sherd_mlp_agree(model%handle, SHERD_ERR_ARGUMENT), ierr)
        end if
    end subroutine

    subroutine sherd_mlp_scales(model, side, mean, deviation, ierr)
        type(sherd_mlp), intent(in) :: model
        integer, intent(in) :: side
        real(c_double), intent(out) :: mean(:), deviation(:)
        integer, intent(out), optional :: ierr
        integer(c_int) :: status
        status = check_scales(model, side, mean, deviation)
        if (status == 0) status = c_sherd_mlp_scales(model%handle, side, mean, deviation)
        call report(status, ierr)
    end subroutine

    ! A language model takes tokens(length + 1, samples) and the like by their counts, as in C.
    subroutine sherd_gpt2_train(model, samples, tokens, losses, ierr)
        type(sherd_gpt2), intent(in) :: model
        integer(c_int64_t), intent(in) :: samples
        integer(c_int32_t), intent(in) :: tokens(*)
        real(c_double), intent(out) :: losses(samples)
        integer, intent(out), optional :: ierr
        call report(c_sherd_gpt2_train(model%handle, samples, tokens, losses), ierr)
    end subroutine

    subroutine sherd_gpt2_evaluate(model, samples, tokens, losses, ierr)
        type(sherd_gpt2), intent(in) :: model
        integer(c_int64_t), intent(in) :: samples
        integer(c_int32_t), intent(in) :: tokens(*)
        real(c_double), intent(out) :: losses(samples)
        integer, intent(out), optional :: ierr
        call report(c_sherd_gpt2_evaluate(model%handle, samples, tokens, losses), ierr)
    end subroutine

    subroutine sherd_gpt2_train_labelled(model, samples, tokens, labels, sums, ierr)
        type(sherd_gpt2), intent(in) :: model
        integer(c_int64_t), intent(in) :: samples
        integer(c_int32_t), intent(in) :: tokens(*), labels(*)
        real(c_double), intent(out) :: sums(samples)
        integer, intent(out), optional :: ierr
        call report(c_sherd_gpt2_train_labelled(model%handle, samples, tokens, labels, sums), ierr)
    end subroutine

    subroutine sherd_gpt2_evaluate_labelled(model, samples, tokens, labels, sums, ierr)
        type(sherd_gpt2), intent(in) :: model
        integer(c_int64_t), intent(in) :: samples
        integer(c_int32_t), intent(in) :: tokens(*), labels(*)
        real(c_double), intent(out) :: sums(samples)
        integer, intent(out), optional :: ierr
        call report(c_sherd_gpt2_evaluate_labelled(model%handle, samples, tokens, labels, sums), ierr)
    end subroutine

    subroutine sherd_gpt2_generate(model, prompt_length, count, temperature, seed, tokens, ierr)
        type(sherd_gpt2), intent(in) :: model
        integer(c_int64_t), intent(in) :: prompt_length, count, seed
        real(c_double), intent(in) :: temperature
        integer(c_int32_t), intent(inout) :: tokens(prompt_length + count)
        integer, intent(out), optional :: ierr
        call report(c_sherd_gpt2_generate(model%handle, prompt_length, count, temperature, seed, tokens), ierr)
    end subroutine
end module
